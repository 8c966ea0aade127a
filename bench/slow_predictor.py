#!/usr/bin/env python3
"""Compares `simulate` with live runs for a predictor that is slow on purpose.

It runs as a Python object, and as a component built from the same class.
Needs the wheel, and: pip install componentize-py==0.25.1
"""

import time
from typing import Any

import titan_host as titan

REPEATS = 5
CELL: dict[str, Any] = {"capacity": 16, "split": "heldout"}
PROMPTS: dict[str, Any] = {"limit": 2, "max_tokens": 48, "ignore_eos": True}


class Slow(titan.Predictor):
    """Guesses as `lookahead` does, after wasting about as long as two layers take."""

    needs = ("lookahead",)

    def on_routing(self, layer: int, picks: list[int]) -> list[titan.Guess]:
        self.waste()
        logits = titan.routing.lookahead(layer + 1)
        best = sorted(range(len(logits)), key=logits.__getitem__, reverse=True)[: len(picks)]
        return [titan.Guess(layer + 1, expert, 0.8) for expert in best]

    def waste(self) -> None:
        sum(number * number for number in range(10_000))


class Waiting(Slow):
    """Wastes a fixed time, so that the machine's drifting speed does not count."""

    def waste(self) -> None:
        until = time.perf_counter() + 0.001
        while time.perf_counter() < until:
            pass


def main() -> None:
    import statistics
    import tempfile
    from pathlib import Path

    from table import compare, heading

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        trace = titan.record(folder / "trace", split="heldout", **PROMPTS)
        component = titan.build(Slow, folder / "slow.wasm")

        def speeds(plugin: titan.Predictor | Path | str, tag: int) -> tuple[float, float]:
            cells = titan.simulate(plugins=[plugin], trace=trace, measure=True, **CELL)
            once: dict[str, Any] = {"repeats": 1, "warmup": 0, "tag": tag, "out": folder / "runs"}
            runs = titan.bench(plugins=[plugin], **CELL, **PROMPTS, **once)
            return float(cells.predicted_tps[0]), statistics.harmonic_mean(runs.gen_tps)

        heading("Tokens per second", "Simulated", "Live", "Ratio")
        compare("`lookahead`", [speeds("lookahead", it) for it in range(REPEATS)])
        compare("An object that waits", [speeds(Waiting(), it) for it in range(REPEATS)])
        compare("An object that computes", [speeds(Slow(), it) for it in range(REPEATS)])
        compare("The same as a component", [speeds(component, it) for it in range(REPEATS)])


if __name__ == "__main__":
    main()
