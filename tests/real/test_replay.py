"""`replay` on Mooncake's conversation trace, against counts and step times worked out elsewhere.

Needs a release build, the trace with an `expected.json` of its counts, Frontier's operator timings
and a reference summary.
"""

import csv
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TITAN = ROOT / "target/release/titan-host"
TRACES = Path(os.environ.get("TITAN_TRACES") or ROOT.parent / "shared/traces")
TRACE = TRACES / "conversation_trace.jsonl"
PROFILE = ROOT.parent / "shared/profiles"
REFERENCE = ROOT.parent / "shared/reference/serving-summary.json"
SECOND_HALF = ["--from", "1768.5"]


def needs(*paths):
    absent = [str(path) for path in paths if not path.exists()]
    return pytest.mark.skipif(bool(absent), reason=f"absent: {', '.join(absent)}")


def titan(*arguments):
    return subprocess.run([TITAN, *arguments], capture_output=True, check=True, text=True).stdout


def cells(*flags):
    return json.loads(titan("replay", "--json", *flags))["cells"]


@needs(TRACE)
def test_lru_gives_the_counts_of_the_engine():
    expected = json.loads((TRACES / "expected.json").read_text())
    unlimited = str(10**9)
    pools = expected["engine_lru"]["by_capacity"] | {unlimited: expected["engine_lru"]["infinite"]}
    flags = ["--topology", "tp2_mns1", "--prefill-only", "--plugin", "lru.wasm"]
    found = cells(TRACE, *flags, "--blocks", ",".join(pools))
    assert [str(cell["blocks"]) for cell in found] == list(pools)
    for cell, counts in zip(found, pools.values(), strict=True):
        assert (cell["hit_blocks"], cell["evictions"]) == (
            counts["hit_blocks"],
            counts["evictions"],
        )
        assert cell["full_blocks"] == expected["full_block_references"]
        assert cell["requests"] == expected["requests"]


@needs(TRACE)
@pytest.mark.parametrize("mode", [["--prefill-only"], []], ids=["prefill", "decode"])
def test_prefix_hits_a_third_more_than_lru_on_the_half_that_it_was_not_tuned_on(mode):
    plugins = ["--plugin", "lru", "--plugin", "prefix", "--plugin", "belady"]
    found = cells(TRACE, *SECOND_HALF, "--blocks", "5859", *plugins, *mode)
    lru, prefix, belady = (cell["hit_blocks"] for cell in found)
    assert 1.35 * lru <= prefix < belady


def types(value):
    if isinstance(value, dict):
        return {f"{key}.{inner}" for key in value for inner in types(value[key])} | {"dict"}
    if isinstance(value, list):
        return set().union(*map(types, value))
    return {type(value).__name__}


@needs(TRACE, REFERENCE)
def test_the_summary_has_the_keys_types_and_layout_of_the_reference(tmp_path):
    files = [tmp_path / "first.json", tmp_path / "second.json"]
    sweep = ["--prefill-only", "--topology", "tp2_mns16,tp4_mns16", "--rho", "0.1,1"]
    lines = [titan("replay", TRACE, *sweep, "--json", "--out", file) for file in files]
    text = files[0].read_text()
    assert (lines[0], text) == (lines[1], files[1].read_text())
    summary = json.loads(text)
    assert json.loads(lines[0]) == summary and lines[0].count("\n") == 1
    assert types(json.loads(REFERENCE.read_text())) <= types(summary)

    def layout(text):
        """Without numbers, since Python writes small ones in another way."""
        return re.sub(r"\d[\d.e+-]*", "0", text).split("\n")

    assert layout(text) == layout(json.dumps(summary, indent=2, sort_keys=True))


@needs(PROFILE)
@pytest.mark.parametrize("profile", [["--profile", PROFILE], []], ids=["folder", "bundled"])
def test_step_times_are_the_check_values_of_the_profile(tmp_path, profile):
    table = (PROFILE / "README.md").read_text().split("Check values")[1].splitlines()
    rows = [line.strip("|").split("|") for line in table if line.startswith(("| 2", "| 4"))]
    assert len(rows) == 2

    def alone(tp, prompts, outputs=1, budget=8192):
        trace = tmp_path / "trace.csv"
        lines = [f"0,{prompt},{outputs}\n" for prompt in prompts]
        trace.write_text("arrived_at,num_prefill_tokens,num_decode_tokens\n" + "".join(lines))
        flags = ["--topology", f"tp{tp}_mns16", "--token-budget", str(budget), *profile]
        return cells(trace, *flags)[0]

    for tp, *expected in rows:
        short, long, before, after = (
            alone(int(tp), [prompt])["ttft_ms"]["max"] for prompt in (512, 4096, 24576, 32768)
        )
        decode = alone(int(tp), [2048] * 16, outputs=2, budget=32768)["tpot_ms"]["max"]
        found = [short, long, after - before, decode]
        assert found == pytest.approx([float(ms) for ms in expected], rel=1e-4)


@needs(REFERENCE)
def test_report_reads_the_reference_summary(tmp_path):
    titan("report", REFERENCE, "--out", tmp_path)
    theirs = json.loads(REFERENCE.read_text())["cells"]
    with (tmp_path / "replay.csv").open() as file:
        ours = {(row["topology"], float(row["rho"])): row for row in csv.DictReader(file)}
    assert len(ours) == len(theirs) == 10
    for cell in theirs:
        row = ours[cell["topology"], cell["rho"]]
        assert float(row["ttft_ms.p99"]) == pytest.approx(cell["ttft_ms"]["p99"], rel=1e-12)
        assert (row["subcritical_gate"] == "yes") == cell["subcritical_gate"]
    with (tmp_path / "replay-frontier.csv").open() as file:
        frontier = [
            (row["topology"], row["rho"], row["failing_rho"]) for row in csv.DictReader(file)
        ]
    assert frontier == [("tp2_mns16", "0.0016", "0.0032"), ("tp4_mns16", "0.0032", "")]
    assert (tmp_path / "replay-ttft.pdf").stat().st_size > 0
