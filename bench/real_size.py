"""Speed at the size of Qwen3-30B-A3B in Q4_K_M, with random weights, in memory and in 6 GiB."""

import json
import statistics
from dataclasses import dataclass
from pathlib import Path

import gguf
import random_models
from random_models import theirs
from table import compare, row

from engines import Llama, Record, Titan, run

NAME = "qwen3-30b-a3b"
CAP = "6G"
PICKED_SHARE = 8 / 128
CONTEXT, DECODED = 256, 32
# llama.cpp takes seconds for a token under the cap.
THEIR_CAPPED_TOKENS = 12
LONG_PROMPT, LONGEST_PROMPT = 1042, 8192


@dataclass
class RealSize:
    titan: Titan
    llama: Llama
    folder: Path
    repeats: int

    def __post_init__(self) -> None:
        self.model = random_models.written(self.folder, NAME)
        sizes = {it.name: int(it.n_bytes) for it in gguf.GGUFReader(self.model).tensors}
        self.expert_bytes = sum(size for name, size in sizes.items() if "_exps" in name)
        dense = sum(sizes.values()) - self.expert_bytes - sizes["token_embd.weight"]
        self.token_bytes = dense + PICKED_SHARE * self.expert_bytes

    def ours(self, prompt: int, decoded: int, cap: str | None = None, *flags: str) -> Record:
        program, threads = self.titan.program, self.titan.threads
        return random_models.ours(program, threads, self.model, (prompt, decoded), cap, *flags)

    def disk_rate(self) -> float:
        """Bytes per second of this file's experts, with every reader busy."""
        done = run(self.titan.program, "inspect", self.model, "--memory", CAP, "--json")
        return 1e9 * float(max(json.loads(done.stdout)["disk_gb_s"]))

    def resident(self) -> None:
        prefill, decode, rates = [], [], []
        for _ in range(self.repeats):
            record = self.ours(CONTEXT, DECODED)
            rates.append((self.token_bytes * record["gen_tps"], self.titan.memory_rate()))
            prompt_tps = theirs(self.llama, self.model, f"-p {CONTEXT} -n 0")
            gen_tps = theirs(self.llama, self.model, f"-p 0 -d {CONTEXT} -n {DECODED}")
            prefill.append((record["prompt_tps"], prompt_tps))
            decode.append((record["gen_tps"], gen_tps))
        compare(f"Real size: prefill {CONTEXT} tokens, all resident (tok/s)", prefill)
        compare(f"Real size: decode after {CONTEXT} tokens, all resident (tok/s)", decode)
        compare("Its weights, and the memory's rate (GB/s)", [(a / 1e9, b / 1e9) for a, b in rates])

    def capped(self) -> None:
        rounds, floors, rates = [], [], []
        for _ in range(self.repeats):
            # The prompt fills the slots, whose first use costs page faults.
            speed = self.ours(CONTEXT, DECODED, CAP)["gen_tps"]
            unaided = self.ours(CONTEXT, DECODED, CAP, "--plugin=none")
            rates.append(self.disk_rate())
            floors.append((speed, rates[-1] / unaided["bytes_per_token"]))
            flags = f"-p 0 -d 4 -n {THEIR_CAPPED_TOKENS}"
            rounds.append((speed, theirs(self.llama, self.model, flags, CAP)))
        compare(f"Real size: decode in {CAP} (tok/s)", rounds)
        compare("The same, and the most that the disk allows", floors)
        row("The disk's rate (GB/s)", f"{statistics.median(rates) / 1e9:.1f}")

    def prompts(self) -> None:
        cold, warm = [], []
        for _ in range(self.repeats):
            record, resident = self.ours(LONG_PROMPT, 0, CAP), self.ours(LONG_PROMPT, 0)
            # As in a process that has answered before, and as in the resident run.
            filled = self.ours(LONG_PROMPT, 0, CAP, "--preload")
            cold.append((record["prompt_tps"], resident["prompt_tps"]))
            warm.append((filled["prompt_tps"], resident["prompt_tps"]))
        compare(f"Real size: prefill {LONG_PROMPT} tokens in {CAP}, and resident (tok/s)", cold)
        compare("The same, with the slots full at the start", warm)
        for it in (record, self.ours(LONGEST_PROMPT, 0, CAP)):
            row(
                f"Real size: bytes read for {it['prompt_tokens']} tokens, over all experts'",
                f"{it['prefill']['ssd_bytes'] / self.expert_bytes:.2f}",
                f"at {it['prompt_tps']:.1f} tok/s, with a peak of {it['peak_mib']:.0f} MiB",
            )
        row("The disk's rate (GB/s)", f"{self.disk_rate() / 1e9:.1f}")
