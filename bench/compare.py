#!/usr/bin/env python3
"""Measures TITAN beside a native llama.cpp, and prints Markdown tables.

The measures named real_* take a file of Qwen3-30B-A3B's size, and the others the default model.
Runs alternate between the engines, and each figure is a median. The capped measures need root.
Needs 19 GB of disk, 21 GB of memory, and:
pip install gguf huggingface_hub matplotlib numpy safetensors
"""

import argparse
import json
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import memory_caps
import offloading
from real_size import RealSize
from table import compare, heading, row

from engines import HERE, PROSE, Llama, Titan, milliseconds, warm

CAP, PROMPT_CAP = "480M", "400M"
EXPERTS = 24 * 32
KV_BYTES_PER_TOKEN = 24 * 2 * 512 * 2


@dataclass
class Bench:
    titan: Titan
    llama: Llama
    # One held-out prompt for each round.
    prompts: list[str]
    figure: Path | None
    # Where the file of real size is kept.
    folder: Path

    def race(self, name: str, ours: Callable[[str], float], theirs: Callable[[str], float]) -> None:
        compare(name, [(ours(prompt), theirs(prompt)) for prompt in self.prompts])

    def prompt_of(self, tokens: int) -> tuple[str, int]:
        """Prose of about this many tokens, and its exact count."""
        length = 4 * tokens
        for _ in range(2):
            text = PROSE[:length]
            count = self.titan.generate(text, 1)["prompt_tokens"]
            length = length * tokens // count
        return text, count

    def real_size(self) -> RealSize:
        return RealSize(self.titan, self.llama, self.folder, len(self.prompts))

    def real_resident(self) -> None:
        self.real_size().resident()

    def real_capped(self) -> None:
        self.real_size().capped()

    def real_prompts(self) -> None:
        self.real_size().prompts()

    def rates(self) -> None:
        row("The memory's rate (GB/s)", f"{self.titan.memory_rate() / 1e9:.1f}")

    def decode(self) -> None:
        self.race(
            "Decode 128 tokens, all resident (tok/s)",
            lambda prompt: self.titan.generate(prompt, 128, "--preload")["gen_tps"],
            lambda _: self.llama.bench(0, 128),
        )

    def gguf(self) -> None:
        flags = ["--preload", "--model", str(self.llama.q4)]
        self.race(
            "The same, on llama.cpp's own file (tok/s)",
            lambda prompt: self.titan.generate(prompt, 128, *flags)["gen_tps"],
            lambda _: self.llama.bench(0, 128),
        )

    def deep(self) -> None:
        text, count = self.prompt_of(4096)
        self.race(
            f"Decode 64 tokens after {count} (tok/s)",
            lambda _: self.titan.generate(text, 64, "--preload")["gen_tps"],
            lambda _: self.llama.bench(0, 64, depth=count),
        )

    def start(self) -> None:
        warm(self.titan.weights)
        warm(self.llama.q4)
        self.race(
            "Start to first token and exit, warm file (ms)",
            lambda prompt: milliseconds(lambda: self.titan.generate(prompt, 1, "--raw")),
            lambda prompt: milliseconds(lambda: self.llama.complete(prompt, 1, "--no-warmup")),
        )

    def overhead(self) -> None:
        flags = ["--capacity", "16", "--nocache", "--preload"]
        record = self.titan.generate(self.prompt_of(512)[0], 64, *flags)
        absent = (EXPERTS - record["slots"]) * record["ssd_bytes"] / record["ssd_reads"]
        kv = (record["prompt_tokens"] + record["gen_tokens"]) * KV_BYTES_PER_TOKEN
        rest = record["peak_mem_gb"] * 1e9 - (self.titan.weights.stat().st_size - absent) - kv
        row("Memory beyond dense weights, slots and KV cache (MB)", f"{rest / 1e6:.0f}")

    def offloading(self) -> None:
        offloading.measure(self.titan, len(self.prompts))

    def predictors(self) -> None:
        offloading.predictors_under_lru(self.titan, len(self.prompts))

    def prefill(self) -> None:
        text, count = self.prompt_of(512)
        self.race(
            f"Prefill {count} tokens, all resident (tok/s)",
            lambda _: self.titan.generate(text, 1, "--preload")["prompt_tps"],
            lambda _: self.llama.bench(count, 0),
        )

    def long_prompt(self) -> None:
        text, count = self.prompt_of(2000)
        rounds = []
        for _ in self.prompts:
            record = self.titan.generate(text, 1, cap=PROMPT_CAP)
            resident = self.titan.generate(text, 1, "--preload")
            rounds.append((record["prompt_tps"], resident["prompt_tps"]))
        compare(f"Prefill {count} tokens in {PROMPT_CAP}, and resident (tok/s)", rounds)
        row("Its reads, over the number of experts", f"{record['ssd_reads'] / EXPERTS:.2f}")

    def capped(self) -> None:
        memory_caps.measure(self.titan, self.llama, self.prompts, self.figure)

    def chat(self) -> None:
        turns = "".join(f"Summarise: {PROSE[at : at + 900]}\n" for at in range(0, 7200, 900))
        records = self.titan.records(
            "--chat", "--ignore-eos", "--max-tokens", 64, cap=CAP, stdin=turns
        )
        first, last = records[0], records[-1]
        row(
            f"Chat of {last['prompt_tokens'] + last['gen_tokens']} tokens in {CAP}",
            f"{first['slots']} slots, then {last['slots']}; "
            f"peak {last['peak_mem_gb'] * 1e9 / 2**20:.0f} MiB; ended by {last['finish_reason']}",
        )

    def perplexity(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            text = Path(folder) / "text.txt"
            text.write_text(PROSE[:40_000])
            ours = [self.titan.perplexity(text, quant) for quant in ("none", "q4")]
            theirs = [self.llama.perplexity(text, it) for it in (self.llama.f16, self.llama.q4)]
        cells = (f"{a:.3f} to {b:.3f}, {b / a - 1:+.1%}" for a, b in (ours, theirs))
        row("Perplexity, 16 bits to 4", *cells)

    def simulator(self) -> None:
        """Predicted speeds, each from a fresh calibration, against cold runs of the same tokens."""
        speeds: defaultdict[tuple[int, str], list[tuple[float, float]]] = defaultdict(list)
        with tempfile.TemporaryDirectory() as folder:
            prompts, trace = Path(folder) / "prompts.jsonl", Path(folder) / "trace"
            prompt = self.prompts[0]
            prompts.write_text(json.dumps({"prompt": prompt}))
            request = ["--ignore-eos", "--max-tokens", "128"]
            self.titan.records("record", "--prompts", prompts, "--out", trace, *request)
            for _ in self.prompts:
                for cell in self.titan.simulate(trace, "--plugin", "none", "--plugin", "lookahead"):
                    capacity, predictor = cell["capacity"], cell["predictor"]
                    flags = ["--nocache", "--capacity", capacity, "--plugin", predictor]
                    live = self.titan.generate(prompt, 128, *flags)["gen_tps"]
                    speeds[capacity, predictor].append((cell["predicted_tps"], live))
        heading("Cold decode (tok/s)", "Predicted", "Measured", "Ratio")
        for (capacity, predictor), rounds in speeds.items():
            compare(f"{capacity} slots, predictor `{predictor}`", rounds)


def main() -> None:
    measures = ["real_resident", "real_capped", "real_prompts", "rates", "decode", "gguf", "deep"]
    measures += ["prefill", "long_prompt", "capped", "start", "overhead", "chat", "perplexity"]
    measures += ["offloading", "predictors", "simulator"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama", type=Path, required=True, help="where llama.cpp is, or is built")
    parser.add_argument("--folder", type=Path, help="for the file of real size; by default --llama")
    parser.add_argument("--titan", type=Path, default=HERE.parent / "target/release/titan-host")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=measures, default=measures)
    parser.add_argument("--figure", type=Path, help="where to draw speed against memory")
    args = parser.parse_args()

    titan, llama = Titan(args.titan, args.threads), Llama(args.llama, args.threads)
    prompts = titan.held_out_prompts(args.repeats)
    bench = Bench(titan, llama, prompts, args.figure, args.folder or args.llama)
    heading("Measure", "TITAN", "llama.cpp", "Ratio")
    for measure in args.only:
        getattr(bench, measure)()


if __name__ == "__main__":
    main()
