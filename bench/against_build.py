#!/usr/bin/env python3
"""Compares this build with another: their logits, their speed and their memory.

The builds take turns of 50 ms on the machine. That halves each one's speed, and cancels most of the
noise in their ratio. It exits with 1 if logits differ where the weights are quantised, or by more
than 1e-4 where they are floats.
Needs: pip install huggingface_hub numpy safetensors
"""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from pydoc_data.topics import topics
from subprocess import DEVNULL

import numpy as np
from safetensors.numpy import load_file
from table import compare, heading, row

from engines import HERE, MODEL, Argument, Record, Titan

FIXTURES = HERE.parent / "tests" / "fixtures"
FLOAT_TOLERANCE = 1e-4
PROSE = "\n".join(topics[key] for key in sorted(topics))
IDS = ",".join(str(4 + at * at % 251 % 60) for at in range(300))
CHUNKER = "random:rate=4.5,seed=0,by-row=true"
TURN_SECONDS = 0.05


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


def generation(tokens: int, *flags: Argument) -> list[Argument]:
    return [
        "run",
        "--raw",
        "--ignore-eos",
        "--max-tokens",
        tokens,
        "--prompt",
        PROSE[:2200],
        *flags,
    ]


def byte_generation(name: str) -> list[Argument]:
    return generation(64, "--model", f"random:{name}", "--quant", "16", "--plugin", "fixed:size=4")


def byte_batches(name: str) -> list[Argument]:
    flags = f"bench --model random:{name} --quant 16 --plugin {CHUNKER} --batch 1,16 --out results"
    request = "--prompt-bytes 32 --limit 1 --max-tokens 64 --warmup 0 --repeats 1"
    return [*flags.split(), *request.split()]


SPEEDS = {
    "Granite, resident": generation(128, "--preload"),
    "Granite, 16 slots": generation(128, "--capacity", 16, "--nocache"),
    "Pythia-160m": generation(64, "--model", "EleutherAI/pythia-160m", "--quant", "16"),
    "H-Net": byte_generation("hnet_1stage_L"),
    "H-Net, batched": byte_batches("hnet_1stage_L"),
    "Bolmo": byte_generation("Bolmo-1B"),
    "Bolmo, batched": byte_batches("Bolmo-1B"),
}


def figures(records: list[Record]) -> dict[str, float]:
    if "batch_size" in records[0]:
        return {f"batch {it['batch_size']} (bytes/s)": it["decode_bytes_per_sec"] for it in records}
    return {
        "prefill (tok/s)": records[0]["prompt_tps"],
        "decode (tok/s)": records[0]["decode_tps_wall"],
        "peak (MB)": 1e3 * records[0]["peak_mem_gb"],
    }


def take_turns(builds: list[Titan], flags: list[Argument]) -> list[list[Record]]:
    """Runs the builds side by side with all but one stopped, so that they meet the same noise."""
    with ExitStack() as stack:
        running = []
        for build in builds:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            out = stack.enter_context(tempfile.TemporaryFile())
            words = [build.program, *flags, "--threads", build.threads, "--strict", "--json"]
            process = subprocess.Popen(
                [str(word) for word in words], cwd=folder, stdin=DEVNULL, stdout=out, stderr=DEVNULL
            )
            stack.callback(process.kill)
            process.send_signal(signal.SIGSTOP)
            running.append((process, out))
        while any(process.poll() is None for process, _ in running):
            # A build that has finished keeps its turn, or the other would speed up.
            for process, _ in running:
                process.send_signal(signal.SIGCONT)
                time.sleep(TURN_SECONDS)
                process.send_signal(signal.SIGSTOP)
        for build, (process, out) in zip(builds, running, strict=True):
            if process.returncode != 0:
                sys.exit(f"{build.program} {flags[0]} exited with {process.returncode}")
            out.seek(0)
        return [[json.loads(line) for line in out] for _, out in running]


def speeds(builds: list[Titan], names: list[str], rounds: int) -> None:
    heading("Measure, with half of the time each", "This build", "The other", "Ratio")
    for name in names:
        pairs = []
        for nth in range(rounds):
            order = slice(None, None, -1 if nth % 2 else 1)
            pairs.append([figures(it) for it in take_turns(builds[order], SPEEDS[name])[order]])
        for figure in pairs[0][0]:
            compare(f"{name}: {figure}", [(ours[figure], other[figure]) for ours, other in pairs])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the other build's titan-host")
    parser.add_argument("--titan", type=Path, default=HERE.parent / "target/release/titan-host")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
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
