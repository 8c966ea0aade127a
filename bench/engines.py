"""One timed run of TITAN or of llama.cpp."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from huggingface_hub import snapshot_download

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
HERE = Path(__file__).resolve().parent
# English that every Python has: its language reference.
PROSE = " ".join(" ".join(topics[name] for name in sorted(topics)).split())
Record = dict[str, Any]
Argument = str | int | Path


def run(
    *command: Argument, cap: str | None = None, stdin: str = ""
) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in ([HERE / "capped", cap] if cap else []) + list(command)]
    done = subprocess.run(words, input=stdin, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)[:300]} exited with {done.returncode}:\n{done.stderr[-2000:]}")
    return done


def evict(path: Path) -> None:
    """Drops a file from the page cache."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def warm(path: Path) -> None:
    with path.open("rb") as file:
        while file.read(1 << 24):
            pass


def milliseconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return 1e3 * (time.perf_counter() - started)


def figure(pattern: str, text: str) -> float:
    found = re.search(pattern, text)
    if not found:
        sys.exit(f"no {pattern!r} in:\n{text[-2000:]}")
    return float(found[1])


@dataclass
class Titan:
    program: Path
    threads: int

    def __post_init__(self) -> None:
        self.weights = Path(run(self.program, "pack").stdout.strip()) / "model.safetensors"

    def records(self, *flags: Argument, cap: str | None = None, stdin: str = "") -> list[Record]:
        if cap:
            evict(self.weights)
        common: Sequence[Argument] = ["--threads", self.threads, "--strict", "--json"]
        done = run(self.program, *flags, *common, cap=cap, stdin=stdin)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def generate(
        self, prompt: str, tokens: int, *flags: Argument, cap: str | None = None
    ) -> Record:
        """Answers the prompt as a chat message."""
        request: Sequence[Argument] = ["--ignore-eos", "--max-tokens", tokens]
        return self.records("run", *request, *flags, cap=cap, stdin=prompt)[0]

    def held_out_prompts(self, count: int) -> list[str]:
        cell = self.records("bench", "--dry-run", "--warmup", 0, "--limit", count)[0]
        return [str(it["prompt"]) for it in cell["runs"][:count]]

    def held_out(self, *flags: Argument, repeats: int = 1) -> list[Record]:
        """Cold runs of three held-out prompts in each cell, after one that warms the slots."""
        with tempfile.TemporaryDirectory() as folder:
            request = f"--limit 3 --repeats {repeats} --ignore-eos --out {folder}/results.jsonl"
            return [
                it for it in self.records("bench", *request.split(), *flags) if not it["warmup"]
            ]

    def disk_rate(self) -> float:
        """Bytes per second of the model's own experts, with every reader busy."""
        flags = ["--measure", "--plugin", "lru", "--capacity", "16", "--json"]
        cell = json.loads(run(self.program, "simulate", *flags).stdout.splitlines()[0])
        expert_bytes = cell["bytes_per_token"] / cell["misses_per_token"]
        return float(1e3 * expert_bytes / cell["timing"]["transfer_ms"])

    def memory_rate(self) -> float:
        return 1e9 * float(
            json.loads(run(self.program, "selftest", "--json").stdout)["memory_gb_s"]
        )

    def simulate(self, trace: Path, *flags: Argument) -> list[Record]:
        done = run(self.program, "simulate", "--trace", trace, "--measure", "--json", *flags)
        return [
            cell for cell in map(json.loads, done.stdout.splitlines()) if cell["family"] == "all"
        ]

    def perplexity(self, text: Path, quant: str) -> float:
        record = self.records("score", "--text", text, "--context", 512, "--quant", quant)[0]
        return float(record["perplexity"])


@dataclass
class Llama:
    """A native build in `folder`, which is made on first use along with the model's GGUF files."""

    folder: Path
    threads: int

    def __post_init__(self) -> None:
        self.bin = self.folder / "build/bin"
        self.f16, self.q4 = (self.folder / f"granite-{kind}.gguf" for kind in ("f16", "q4_0"))
        if not all((self.bin / f"llama-{it}").exists() for it in ("bench", "imatrix")):
            run(HERE / "build-llama-cpp", self.folder)
        if not self.q4.exists():
            partial = self.q4.with_suffix(".partial")
            run(sys.executable, HERE / "granite_to_gguf.py", snapshot_download(MODEL), self.f16)
            run(self.bin / "llama-quantize", self.f16, partial, "Q4_0")
            partial.rename(self.q4)

    def bench(self, prompt_tokens: int, generated: int, depth: int = 0) -> float:
        """Tokens per second with everything resident; one of the counts is 0."""
        sizes: Sequence[Argument] = ["-p", prompt_tokens, "-n", generated, "-d", depth, "-r", 1]
        done = run(
            self.bin / "llama-bench", "-m", self.q4, "-t", self.threads, *sizes, "-o", "json"
        )
        return float(json.loads(done.stdout)[0]["avg_ts"])

    def complete(self, prompt: str, tokens: int, *flags: str, cap: str | None = None) -> str:
        """Returns the log."""
        common = f"-c 256 -n {tokens} -t {self.threads} --temp 0 --ignore-eos -no-cnv".split()
        program = self.bin / "llama-completion"
        return run(program, "-m", self.q4, "-p", prompt, *common, *flags, cap=cap).stderr

    def decode_capped(self, prompt: str, tokens: int, cap: str) -> float:
        evict(self.q4)
        # Repacking copies the weights into memory that cannot be paged, and the run is killed.
        log = self.complete(prompt, tokens, "--no-repack", cap=cap)
        return figure(r" {2}eval time =.* ([\d.]+) tokens per second", log)

    def perplexity(self, text: Path, model: Path) -> float:
        flags: Sequence[Argument] = ["-c", 512, "-t", self.threads]
        done = run(self.bin / "llama-perplexity", "-m", model, "-f", text, *flags)
        return figure(r"Final estimate: PPL = ([\d.]+)", done.stdout + done.stderr)
