#!/usr/bin/env python3
"""Compares this build with another: their logits, their speed and their memory.

Rounds alternate between the two builds, and each figure is a median. It exits with 1 if logits
differ where the weights are quantised, or by more than 1e-4 where they are floats.
Needs: pip install huggingface_hub numpy safetensors
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from safetensors.numpy import load_file
from table import compare, heading, row

from engines import HERE, MODEL, Argument, Titan

FIXTURES = HERE.parent / "tests" / "fixtures"
FLOAT_TOLERANCE = 1e-4
PROSE = "\n".join(topics[key] for key in sorted(topics))
IDS = ",".join(str(4 + at * at % 251 % 60) for at in range(300))
CHUNKER = "random:rate=4.5,seed=0,by-row=true"
Figures = dict[str, float]


def is_other(gguf: Path) -> bool:
    return "00002-of" in gguf.name or "vocabulary" in gguf.name


def cases() -> Iterator[tuple[str, list[Argument]]]:
    """Each model in each of its precisions, with its input."""
    models = [it.parent for it in sorted(FIXTURES.glob("*/config.json"))]
    models += [it for it in sorted(FIXTURES.glob("gguf/*.gguf")) if not is_other(it)]
    for model in models:
        has_experts = model.is_file() or "expert" in (model / "config.json").read_text()
        for quant in ["none", "q8", "q4" if has_experts else "16"]:
            yield model.name, ["--model", model, "--quant", quant, "--ids", IDS, "--context", 300]
    for quant in ["none", "q8", "q4"]:
        yield MODEL, ["--quant", quant, "--ids", IDS]


def logits_agree(builds: list[Titan]) -> bool:
    heading("Logits", "Runs", "Bit-identical", "Largest difference")
    errors = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "logits.safetensors"
        for name, flags in cases():
            for stepwise in [[], ["--stepwise"]]:
                logits = []
                for build in builds:
                    record = build.records("score", *flags, *stepwise, "--logits", out)[0]
                    logits.append(load_file(out)["logits"])
                kind = "floats" if record["quant"] in ("none", "16") else "quantised"
                same = logits[0].tobytes() == logits[1].tobytes()
                error = float(np.abs(logits[0] - logits[1]).max())
                is_close = same or (kind == "floats" and error <= FLOAT_TOLERANCE)
                if not is_close:
                    print(f"{name} {flags[-5:-4]} differs by {error:.1e}", file=sys.stderr)
                errors["Granite" if name == MODEL else "Fixtures", kind].append(
                    (same, error, is_close)
                )
    for (models, kind), runs in errors.items():
        sames, differences, _ = zip(*runs, strict=True)
        row(f"{models}, {kind}", str(len(runs)), str(sum(sames)), f"{max(differences):.1e}")
    return all(is_close for runs in errors.values() for *_, is_close in runs)


def generation(tokens: int, *flags: Argument) -> Callable[[Titan], Figures]:
    def measure(build: Titan) -> Figures:
        record = build.generate(PROSE[:2200], tokens, *flags)
        return {
            "prefill (tok/s)": record["prompt_tps"],
            "decode (tok/s)": record["gen_tps"],
            "peak (MB)": 1e3 * record["peak_mem_gb"],
        }

    return measure


def byte_batches(name: str) -> Callable[[Titan], Figures]:
    def measure(build: Titan) -> Figures:
        flags = f"--model random:{name} --quant 16 --plugin {CHUNKER} --batch 1,16"
        with tempfile.TemporaryDirectory() as folder:
            request = "--prompt-bytes 32 --limit 1 --max-tokens 64 --warmup 0 --repeats 1"
            records = build.records(
                "bench", *flags.split(), *request.split(), "--out", f"{folder}/out"
            )
        return {f"batch {it['batch_size']} (bytes/s)": it["decode_bytes_per_sec"] for it in records}

    return measure


def byte_generation(name: str) -> Callable[[Titan], Figures]:
    return generation(64, "--model", f"random:{name}", "--quant", "16", "--plugin", "fixed:size=4")


SPEEDS = {
    "Granite, resident": generation(128, "--preload"),
    "Granite, 16 slots": generation(128, "--capacity", 16, "--nocache"),
    "Pythia-160m": generation(64, "--model", "EleutherAI/pythia-160m", "--quant", "16"),
    "H-Net": byte_generation("hnet_1stage_L"),
    "H-Net, batched": byte_batches("hnet_1stage_L"),
    "Bolmo": byte_generation("Bolmo-1B"),
    "Bolmo, batched": byte_batches("Bolmo-1B"),
}


def speeds(builds: list[Titan], names: list[str], rounds: int) -> None:
    heading("Measure", "This build", "The other", "Ratio")
    for name in names:
        pairs = []
        for nth in range(rounds):
            # Whichever runs second finds the machine warmer, so they take turns at it.
            order = [0, 1] if nth % 2 else [1, 0]
            found = {index: SPEEDS[name](builds[index]) for index in order}
            pairs.append((found[0], found[1]))
        for figure in pairs[0][0]:
            compare(f"{name}: {figure}", [(ours[figure], other[figure]) for ours, other in pairs])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the other build's titan-host")
    parser.add_argument("--titan", type=Path, default=HERE.parent / "target/release/titan-host")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", nargs="+", choices=["logits", *SPEEDS], metavar="NAME")
    args = parser.parse_args()

    builds = [Titan(program.resolve(), args.threads) for program in (args.titan, args.other)]
    names = args.only or ["logits", *SPEEDS]
    agree = "logits" not in names or logits_agree(builds)
    if timed := [name for name in names if name in SPEEDS]:
        speeds(builds, timed, args.rounds)
    sys.exit(0 if agree else 1)


if __name__ == "__main__":
    main()
