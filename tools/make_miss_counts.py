"""Writes tests/fixtures/miss-counts/expected.json: what caches should count on the trace beside it.

Misses come from libCacheSim (`pip install libcachesim==0.3.5`), and prefix hits from a block pool
written here. Neither shares code with TITAN. The trace is made up, by
`titan-host replay --conversations 300 --duration 900 --save-trace requests.jsonl`.
"""

import argparse
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import libcachesim

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "miss-counts"
POLICIES = ("LRU", "FIFO", "LFU", "Sieve", "Belady", "ARC", "S3FIFO")
# Most ids are used once. Taken modulo a small number they recur, which tells more policies apart.
MODULI = (2**32, 500)
CAPACITIES = (20, 100, 400, 1000)
POOL_BLOCKS = (130, 400, 1000, 100_000)
BLOCK_TOKENS = 512
NEVER = 2**63 - 1


def misses(policy: str, keys: list[int], capacity: int) -> int:
    next_uses, soonest = [NEVER] * len(keys), dict[int, int]()
    for time, key in reversed(list(enumerate(keys))):
        next_uses[time], soonest[key] = soonest.get(key, NEVER), time
    cache = getattr(libcachesim, policy)(cache_size=capacity, hashpower=16)
    uses = zip(keys, next_uses, strict=True)
    return sum(
        not cache.get(libcachesim.Request(obj_id=key, next_access_vtime=at)) for key, at in uses
    )


def block_pool(requests: list[dict[str, Any]], blocks: int) -> dict[str, int]:
    """vLLM's pool of KV blocks under LRU, for one prompt at a time and no decoding."""
    free = dict.fromkeys(range(blocks))  # In order, with the next to be taken first.
    id_in: dict[int, int] = {}
    slots_of: dict[int, set[int]] = {}
    hits = evictions = 0
    for request in requests:
        tokens = request["input_length"]
        ids, held = request["hash_ids"][: tokens // BLOCK_TOKENS], []
        # The last token is always computed, so its block is never a hit.
        for block in ids[: (tokens - 1) // BLOCK_TOKENS]:
            if not slots_of.get(block):
                break
            held.append(min(slots_of[block]))
            del free[held[-1]]
        hits += len(held)
        for depth in range(len(held), -(-tokens // BLOCK_TOKENS)):
            held.append(slot := next(iter(free)))
            del free[slot]
            if slot in id_in:
                slots_of[id_in.pop(slot)].remove(slot)
                evictions += 1
            if depth < len(ids):
                id_in[slot] = ids[depth]
                slots_of.setdefault(ids[depth], set()).add(slot)
        free.update(dict.fromkeys(reversed(held)))
    return {"blocks": blocks, "hit_blocks": hits, "evictions": evictions}


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    requests = [json.loads(line) for line in (FOLDER / "requests.jsonl").read_text().splitlines()]
    ids = [block for request in requests for block in request["hash_ids"]]
    rows = [
        {
            "policy": policy.lower(),
            "modulus": modulus,
            "misses": [misses(policy, [it % modulus for it in ids], size) for size in CAPACITIES],
        }
        for modulus in MODULI
        for policy in POLICIES
    ]
    expected = {
        "libcachesim": version("libcachesim"),
        "accesses": len(ids),
        "capacities": CAPACITIES,
        "keys": rows,
        "block_pool": [block_pool(requests, blocks) for blocks in POOL_BLOCKS],
    }
    (FOLDER / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
