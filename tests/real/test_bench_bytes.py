"""`bench` against reference records. Needs a release build and the real Pythia-70m."""

import json
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

ROOT = Path(__file__).parents[2]
TITAN = ROOT / "target/release/titan-host"
REFERENCE = ROOT.parent / "shared/reference/byte-bench-records.jsonl"
PYTHIA = "EleutherAI/pythia-70m"
MODELS = {
    "hnet": ROOT / "tests/fixtures/hnet-2stage",
    "hnet_serial": ROOT / "tests/fixtures/hnet-2stage",
    "bolmo": ROOT / "tests/fixtures/bolmo",
    "pythia": PYTHIA,
}
PROMPT = 'def greet(name):\n    """Says 你好."""\n'


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """Each model's warm-up."""
    folder = tmp_path_factory.mktemp("bench")
    (folder / "code.py").write_text(PROMPT, encoding="utf-8")
    models = [f"--model={name}={source}" for name, source in MODELS.items()]
    flags = ["--workload=code.py", "--max-tokens=24", "--repeats=1", "--json"]
    lines = subprocess.check_output([TITAN, "bench", *models, *flags], cwd=folder).splitlines()
    return {it["model"]: it for it in map(json.loads, lines) if it["phase"] == "warmup"}


def types(value, path=""):
    """Each path in a record with the type of its value. A list's items share one path."""
    if isinstance(value, dict):
        return {it for key, item in value.items() for it in types(item, f"{path}/{key}")}
    if isinstance(value, list):
        return {it for item in value for it in types(item, f"{path}/*")}
    # The reference cuts these to whole milliseconds.
    return {(path, float if path.startswith("/step_latency_ms") else type(value))}


@pytest.mark.skipif(not REFERENCE.is_file(), reason=f"no reference records at {REFERENCE}")
def test_records_have_every_field_of_the_reference_with_its_type(records):
    theirs = [json.loads(line) for line in REFERENCE.read_text().splitlines()]
    assert {record["model"] for record in theirs} == set(MODELS)
    for record in theirs:
        assert types(record) - types(records[record["model"]]) == set(), record["model"]


def test_pythias_units_and_bytes_are_those_of_its_tokenizer(records):
    tokenizer = Tokenizer.from_file(hf_hub_download(PYTHIA, "tokenizer.json"))
    record = records["pythia"]
    prompt, generated = record["prompt_stats"], record["generated_stats"]
    assert prompt["raw_bytes"]["sum"] == len(PROMPT.encode())
    assert prompt["model_input_units"]["sum"] == len(tokenizer.encode(PROMPT).ids)
    [tokens] = record["tokens"]
    assert generated["units"]["sum"] == len(tokens) == 24
    assert generated["bytes"]["sum"] == len(tokenizer.decode(tokens).encode())
