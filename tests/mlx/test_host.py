"""`titan-host` itself on the MLX engine. TITAN_HOST is a build with the feature `mlx`."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

HOST = os.environ.get("TITAN_HOST")
FIXTURES = Path(__file__).parents[1] / "fixtures"
pytestmark = pytest.mark.skipif(not HOST, reason="TITAN_HOST names no build with MLX")


def record(*words, **variables):
    command = [HOST, *map(str, words), "--json"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_self_test_passes():
    assert '"mlx"' in json.dumps(record("selftest"))


@pytest.mark.parametrize("family", ["granite-tiny", "qwen3.5-moe"])
def test_logits_are_those_of_transformers(family, tmp_path):
    expected = load_file(FIXTURES / family / "expected.safetensors")
    ids = ",".join(map(str, expected["input_ids"].flatten()))
    flags = ["--engine", "mlx", "--quant", "none", "--ids", ids, "--logits", tmp_path / "logits"]
    assert record("score", "--model", FIXTURES / family, *flags)["engine"] == "mlx"
    ours = load_file(tmp_path / "logits")["logits"]
    np.testing.assert_allclose(ours, expected["logits"].reshape(ours.shape), atol=1e-3)


@pytest.mark.parametrize("precision", ["f32", "stored"])
def test_plugins_and_capacity_change_no_answer(precision):
    flags = ["--model", FIXTURES / "granite-tiny", "--engine", "mlx", "--prompt", "Hello"]
    flags += ["--max-tokens", 12, "--ignore-eos", "--strict"]
    streaming = ["--capacity", 3, "--plugin", "lru", "--plugin", "lookahead"]
    resident, streamed = (
        record(*flags, *more, TITAN_MLX_PRECISION=precision) for more in ([], streaming)
    )
    assert resident["tokens"] == streamed["tokens"]
    assert streamed["evictions"] > 0
