"""The projects in examples/, built once each in a copy of that folder."""

import functools
import re
import shutil
import sys

import pytest
from test_templates import ROOT, records, run, titan

ODDS = ["odds-rust", "odds-c", "odds-python", "odds-js"]
TINY = ROOT / "tests/fixtures/granite-tiny"


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkout")
    for name in ["wit", "plugins", "rustfmt.toml", "pyproject.toml"]:
        (root / name).symlink_to(ROOT / name)
    generated = shutil.ignore_patterns("build", "target", "*.wasm", "*.safetensors", "*.bin")
    return shutil.copytree(ROOT / "examples", root / "examples", symlinks=True, ignore=generated)


@pytest.fixture(scope="module")
def built(examples):
    @functools.cache
    def project(name):
        assert "warning:" not in titan(examples, "plugin", "build", name).stderr
        return examples / name

    return project


@pytest.mark.parametrize("name", [*ODDS, "lru2", "read-budget", "branching"])
def test_passes_its_check(built, name):
    titan(built(name), "plugin", "check")


@pytest.mark.parametrize("name", ODDS)
def test_the_four_predictors_share_a_snapshot(built, name):
    [record] = records(built(name), "plugin", "test", "--snapshot", "../odds.snap", "--json")
    assert record["outcome"] == "matches"


@pytest.mark.parametrize("name", ODDS[1:])
def test_the_four_predictors_simulate_alike(built, name):
    """Over several sequences, where the snapshot has the start of one."""

    def counts(name):
        flags = ["--plugin", f"{name}.wasm", "--capacity", "12", "--split", "heldout", "--json"]
        # Each language's time would change which guesses are read.
        rows = records(built(name), "simulate", *flags, "--fuel-ns", "0")
        assert rows[0]["prefetch"]["used"] > 0
        return [(row["misses_per_token"], row["prefetch"]) for row in rows]

    assert counts(name) == counts(ODDS[0])


def test_odds_guesses_the_experts_that_the_bundled_lookahead_does(built):
    def recalls(plugin):
        rows = records(built("odds-c"), "simulate", "--plugin", plugin, "--capacity=16", "--json")
        return [row["recall"] for row in rows]

    assert recalls("odds-c.wasm") == recalls("lookahead")


@pytest.mark.parametrize(
    ("keys", "misses"),
    [
        ("1 1 2 3 4 1", 4),  # 1 outlasts the keys used once; LRU would miss it again.
        ("1 2 3 1 4 5 1", 6),  # 1 returns as a regular, because its first use was remembered.
    ],
)
def test_lru2_keeps_a_key_that_was_used_twice(built, tmp_path, keys, misses):
    file = tmp_path / "keys.txt"
    file.write_text(keys.replace(" ", "\n"))
    flags = ["--keys", file, "--plugin", "lru2.wasm", "--capacity", "2", "--json"]
    [record] = records(built("lru2"), "simulate", *flags)
    assert record["misses"] == misses


def test_read_budget_keeps_to_its_rate(built):
    flags = ["--plugin", "read-budget.wasm:misses=15,25", "--capacity=16", "--split=heldout"]
    rows = records(built("read-budget"), "simulate", *flags, "--json")
    exact, *rates = [row["misses_per_token"] for row in rows if row["family"] == "all"]
    assert exact > 30
    assert rates == pytest.approx([15, 25], abs=3)


def test_branching_cuts_after_bytes_that_it_has_not_seen(built, tmp_path):
    text, snapshot = tmp_path / "text", tmp_path / "text.snap"
    text.write_text("ababacab")
    titan(built("branching"), "plugin", "test", "--text", text, "--snapshot", snapshot)
    assert re.findall(r'starts .* "(.*)"', snapshot.read_text()) == ["a", "b", "abac", "ab"]


def test_ridge_recalls_in_the_sandbox_what_it_did_in_numpy(examples, built):
    folder, trace = examples / "ridge", ["--trace", "trace.safetensors"]
    size = ["--limit", "12", "--max-tokens", "32", "--ignore-eos"]
    titan(folder, "record", "--model", TINY, "--raw", "--hidden", *size)
    in_numpy = float(run(folder, sys.executable, "train.py", trace[1]).stdout.split()[-1])

    titan(built("ridge"), "plugin", "check", *trace)
    flags = ["--plugin", "ridge.wasm", "--capacity", "4", "--split", "heldout", "--json"]
    [row] = [row for row in records(folder, "simulate", *trace, *flags) if row["family"] == "all"]
    assert row["recall"] == pytest.approx(in_numpy, abs=0.005)
    # Chance would find 2 of 8 experts, in the 2 of 3 layers that are guessed.
    assert row["recall"] > 2 * (2 / 8 * 2 / 3)
    assert "not for this model" in titan(folder, "plugin", "check", status=1).stdout


def test_python_is_typed(built, monkeypatch):
    monkeypatch.setenv("MYPYPATH", "build/bindings")
    run(built("odds-python"), "mypy", "--strict", "--follow-imports=silent", "plugin.py")


def test_rust_is_formatted():
    run(ROOT, "rustfmt", "--check", "--edition=2024", *ROOT.glob("examples/*/src/lib.rs"))
