"""Python's results against the command line's."""

import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import titan_host as titan
from conftest import FIXTURES, TINY, command


def test_an_answer_is_that_of_run():
    flags = ["--max-tokens", 12, "--temperature", 0.8, "--seed", 3, "--ignore-eos"]
    with titan.Model(TINY, capacity=4) as model:
        for raw in [True, False]:
            [theirs] = command("--model", TINY, "--prompt", "Hello", *flags, *["--raw"] * raw)
            keywords = {"max_tokens": 12, "temperature": 0.8, "seed": 3, "ignore_eos": True}
            ours = model.generate("Hello", raw=raw, **keywords)
            assert (ours.tokens, ours.text) == (theirs["tokens"], theirs["text"])
            assert ours.keys() == theirs.keys()
        stream = model.stream([{"role": "user", "content": "Hello"}], **keywords)
        assert "".join(delta.text for delta in stream) == stream.result().text == theirs["text"]
    with pytest.raises(ValueError, match="closed"):
        model.generate("Hello")


def test_scores_are_those_of_score():
    Path("text").write_text("The river froze early that year. " * 4)
    [theirs] = command("score", "--model", TINY, "--text", "text", "--context", 32)
    assert titan.Model(TINY, context=32).score(Path("text").read_text()).nll == theirs["nll"]
    table = titan.score(model=TINY, texts=[Path("text").read_text(), "Two"], context=32)
    assert table.nll[0] == theirs["nll"] and len(table) == 2
    assert len(theirs["by_sequence"]["nll"]) > 1
    assert sum(theirs["by_sequence"]["nll"]) == pytest.approx(theirs["nll"])


def test_simulations_and_replays_are_the_same():
    ours = titan.simulate(
        plugins=["lru", titan.spec("probe", threshold=[0, 0.5])], capacity=[12, 16]
    )
    flags = ["--plugin", "lru", "--plugin", "probe:threshold=0,0.5", "--capacity", "12,16"]
    theirs = pd.DataFrame(command("simulate", *flags))
    assert len(ours) == 32
    pd.testing.assert_frame_equal(
        ours.drop(columns=["ts", "cmd"]), theirs.drop(columns=["ts", "cmd"])
    )

    ours = titan.replay(conversations=100, rho=0.5, replicas=[1, 2], plugins=["prefix"])
    flags = ["--conversations", 100, "--rho", 0.5, "--replicas", "1,2", "--plugin", "prefix"]
    [theirs] = command("replay", *flags)
    pd.testing.assert_frame_equal(ours, pd.DataFrame(theirs.pop("cells")))
    assert ours.attrs["summary"] == theirs
    assert len(titan.report(ours)["replay"]) == 2


def test_a_recorded_trace_is_arrays_and_fits_a_plugin():
    prompts = [{"prompt": "Why?", "split": "fit"}, {"prompt": "How so?", "split": "heldout"}]
    for _ in range(2):  # An input of one command may be the output of the next.
        trace = titan.record("t", model=TINY, prompts=prompts, max_tokens=5, ignore_eos=True)
        ours = titan.fit("transition", "ours.wasm", trace=trace)
    assert trace.picks.shape == (trace.sequences.rows.sum(), 3, 2) and trace.hidden is None
    assert (trace.logits.argmax(-1) == trace.picks[..., 0]).all()
    assert trace.rows("fit").sum() == ours.rows
    command("fit", "--plugin", "transition", "--trace", "t", "--out", "theirs.wasm")
    assert Path("ours.wasm").read_bytes() == Path("theirs.wasm").read_bytes()


def test_a_trace_can_be_written_from_arrays():
    picks = np.array([[[0]], [[1]], [[0]], [[0]]])
    trace = titan.Trace.write("t", {"picks": picks}, experts=3)
    assert titan.simulate(trace=trace, plugins=["lru"], capacity=1).misses[0] == 3


def test_a_comparison_is_the_ratio_of_the_rows():
    results = titan.simulate(plugins=["lru", "belady"], capacity=16, split="heldout")
    [change] = titan.compare(results, baseline="lru").to_dict("records")
    lru, belady = results[results.family == "all"].bytes_per_token
    assert change["bytes_per_token_change"] == pytest.approx(belady / lru - 1)
    assert change["bytes_per_token_change_high"] < 0
    assert change["bytes_per_token_verdict"] == "lower"
    titan.report(results, "out", label={"belady": "Optimal"}, size=(3, 2))
    assert ">Optimal" in Path("out/simulated-bytes.svg").read_text()


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: titan.simulate(capacty=3), titan.UsageError, "--capacty"),
        (lambda: titan.simulate(plugins=["missing.wasm"]), titan.PluginError, "missing.wasm"),
        (lambda: titan.simulate(plugins=[titan.Policy]), titan.UsageError, "the class Policy"),
        (lambda: titan.simulate(trace="missing"), titan.Error, "missing"),
        (lambda: titan.Model("./missing"), titan.ModelError, "missing"),
        (lambda: titan.Model(TINY, memory="1M"), MemoryError, "too small"),
        (lambda: titan.Model(TINY, context=8).generate("a b " * 9), titan.ContextFullError, "8"),
        (lambda: titan.Model(TINY).generate("a", capacity=2), titan.UsageError, "--capacity"),
        (lambda: titan.Model(TINY).generate([1.5]), titan.UsageError, "token ids"),
        (lambda: titan.Trace(FIXTURES / "release-1/text.txt"), titan.Error, "text.txt"),
    ],
)
def test_failures_are_exceptions(call, kind, words):
    with pytest.raises(kind, match=words):
        call()


def test_ctrl_c_stops_a_command_and_the_next_one_runs():
    class Interrupting(titan.Predictor):
        calls = 0

        def on_token(self):
            Interrupting.calls += 1
            if Interrupting.calls == 1:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.05)
            return []

    # A test run in the background starts with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        titan.simulate(plugins=[Interrupting()], capacity=16)
    stopped = Interrupting.calls
    assert len(titan.simulate(plugins=["lru"], capacity=16)) == 8
    assert Interrupting.calls == stopped < 474


def test_a_dropped_stream_stops_the_model():
    class Counting(titan.Predictor):
        tokens = 0

        def on_token(self):
            Counting.tokens += 1
            time.sleep(0.02)
            return []

    model = titan.Model(TINY, plugins=[Counting()], capacity=2)
    next(model.stream("a", raw=True, max_tokens=400, ignore_eos=True))
    assert len(model.generate("a", raw=True, max_tokens=2, ignore_eos=True).tokens) == 2
    assert Counting.tokens < 400


def test_a_notebook_gets_a_progress_bar(monkeypatch, capsys):
    class Slow(titan.Predictor):
        def begin_sequence(self):
            time.sleep(0.3)

    monkeypatch.setitem(sys.modules, "ipykernel", object())
    titan.simulate(plugins=[Slow()], capacity=16, split="heldout")
    assert "Simulating" in capsys.readouterr().err


def test_scores_are_paired_by_their_text():
    texts = ["The river froze.", "Nobody crossed it.", "March came late."]
    flags = {"model": FIXTURES / "hnet-1stage", "texts": texts}
    scores = [titan.score(plugins=[it], **flags) for it in ["whitespace", "fixed"]]
    [change] = titan.compare(scores, baseline="fixed").nll_change
    assert change == pytest.approx(scores[0].nll.sum() / scores[1].nll.sum() - 1)
    other = titan.score(plugins=["fixed"], **flags | {"texts": ["Something else.", "And more."]})
    with pytest.raises(titan.UsageError, match="no two"):
        titan.compare([scores[0], other])
