"""The wheel on the real default model, with no Rust on the PATH."""

import os
import subprocess
import sys
from pathlib import Path

from conftest import ROOT

BIN = Path(sys.executable).parent


def output(*words):
    environment = os.environ | {"PATH": str(BIN)}
    done = subprocess.run(words, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_command_answers_under_a_plugin():
    question = ["--prompt", "What is the capital of France?", "--max-tokens", "16"]
    assert "Paris" in output("titan-host", "--plugin", "probe3.wasm", "--capacity", "16", *question)


def test_the_example_trains_compares_runs_and_draws():
    example = ROOT / "examples/mlp/predictor.py"
    assert len(example.read_text().splitlines()) < 60
    printed = output("python", example)
    assert "recall_change_low" in printed and "'predictor': 'mlp'" in printed
    assert ">MLP (ours)<" in Path("report/simulated-speed.svg").read_text()
