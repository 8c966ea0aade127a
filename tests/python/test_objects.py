"""Python objects as plugins."""

import time
from pathlib import Path

import numpy as np
import pytest
import titan_host as titan
from conftest import FIXTURES, TINY
from pure_plugins import DropLast, Lru, Popular, Thirds

ANSWER = {"raw": True, "max_tokens": 24, "ignore_eos": True}


@pytest.mark.parametrize("policy", [Lru(), titan.Policy()])
def test_a_python_lru_gives_the_counts_of_the_component(policy):
    counts = ["split", "family", "capacity", "pool", "hits", "misses", "evictions"]
    flags = {"capacity": [12, 16], "pool": ["layer", "global"]}
    ours, theirs = (titan.simulate(plugins=[it], **flags) for it in (policy, "lru.wasm"))
    assert ours[counts].equals(theirs[counts])
    assert ours.plugins[0][0]["sandboxed"] is False and "sandboxed" not in theirs.plugins[0][0]

    ours, theirs = (
        titan.Model(TINY, plugins=[it, "none"], capacity=3).generate("Hello", **ANSWER)
        for it in (policy, "lru")
    )
    assert (ours.tokens, ours.cache_misses) == (theirs.tokens, theirs.cache_misses)
    assert ours.plugins[0]["sandboxed"] is False

    flags = {"conversations": 60, "blocks": 150, "prefill_only": True}
    ours, theirs = (titan.replay(plugins=[it], **flags) for it in (policy, "lru"))
    assert (ours.hit_blocks[0], ours.evictions[0]) == (theirs.hit_blocks[0], theirs.evictions[0])
    assert ours.evictions[0] > 0


def test_a_predictor_may_answer_with_numpy():
    class Early(titan.Predictor):
        def on_routing(self, layer, picks):
            best = np.argsort(titan.routing.lookahead(layer + 1))[-8:]
            return (titan.Guess(layer + 1, expert, np.float32(0.9)) for expert in best)

    results = titan.simulate(plugins=[Early(), Early(), "lookahead"], capacity=[16])
    recalls = results[results.family == "all"].groupby("predictor").recall.sum()
    assert list(recalls.index) == ["early", "early-2", "lookahead"]
    assert recalls["early"] == recalls["early-2"] == pytest.approx(recalls["lookahead"], abs=0.01)


def test_a_rerouter_and_a_chunker_run_live():
    with pytest.raises(titan.PluginError, match="--lossy"):
        titan.Model(TINY, plugins=[DropLast()])
    exact, own, dropping = (
        titan.Model(TINY, capacity=2, **flags).score([5, 6, 7, 8, 9], stepwise=True).nll
        for flags in [
            {},
            *({"lossy": True, "plugins": [it]} for it in (titan.Rerouter(), DropLast())),
        ]
    )
    assert exact == own != dropping
    ours, theirs = (
        titan.Model(FIXTURES / "hnet-1stage", plugins=[it]).score("The river froze early.").nll
        for it in (Thirds(), "fixed:size=3")
    )
    assert ours == theirs


def test_one_object_plays_two_roles():
    class Both(titan.Policy, titan.Predictor):
        def policy_init(self, shape):
            self.pools = shape.pools

        def on_token(self):
            return [titan.Guess(self.pools - 1, 0, 0.9)]

    [row] = titan.simulate(plugins=[Both()], capacity=16).head(1).to_dict("records")
    assert row["policy"] == row["predictor"] == "both"
    assert row["prefetch"]["guessed"] == row["tokens"]


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (lambda: [titan.Guess(1, 99, 0.5)], "99"),
        (lambda: [titan.Guess(1, 0, float("nan"))], "NaN"),
        (lambda: [titan.Guess(1, -1, 0.5)], "invalid answer"),
        (lambda: None, "must return a list"),
        (lambda: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_wrong_answers_are_faults(answer, words, caplog):
    class Wrong(titan.Predictor):
        def on_token(self):
            return answer()

    with pytest.raises(titan.PluginError, match=f"`wrong` failed: .*{words}") as failure:
        titan.simulate(plugins=[Wrong()], capacity=16)
    assert isinstance(failure.value.__cause__, ZeroDivisionError) == ("Zero" in words)

    ours = titan.Model(TINY, plugins=[Wrong()], capacity=3).generate("Hello", **ANSWER)
    assert ours.tokens == titan.Model(TINY).generate("Hello", **ANSWER).tokens
    assert ours.faults[0]["plugin"] == "wrong" and words in caplog.text


def test_parameters_needs_and_refusals_are_checked():
    with pytest.raises(titan.PluginError, match="`count` must be at least 1"):
        titan.simulate(plugins=[titan.spec(Popular(), count=0)])
    with pytest.raises(titan.PluginError, match="unknown parameter `cuont`"):
        titan.simulate(plugins=[titan.spec(Popular(), cuont=2)])
    bare = titan.Trace.write("t", {"picks": np.zeros((4, 2, 1), int)}, experts=2)
    with pytest.raises(titan.PluginError, match="needs `lookahead`"):
        titan.simulate(plugins=[Popular()], trace=bare)
    assert titan.check(Lru()).name == "lru"


def test_an_object_pays_for_the_time_that_it_takes():
    class Slow(titan.Predictor):
        def on_token(self):
            time.sleep(0.002)
            return []

    results = titan.simulate(plugins=[Slow()], capacity=32, split="heldout")
    assert (results.plugin_ms_per_token >= 2).all()


def test_bench_takes_objects_to_its_cells():
    class Local(titan.Policy):
        def begin_sequence(self):
            print("this must not reach the records", end="")

    flags = {"capacity": 3, "repeats": 1, "warmup": 0, "max_tokens": 8, "prompts": ["a", "b"]}
    runs = titan.bench(model=TINY, plugins=[Local(), "lru", "none"], **flags)
    misses = runs.groupby("policy").cache_misses.apply(list)
    assert misses["local"] == misses["lru"] and len(misses["lru"]) == 2


@pytest.mark.parametrize("plugin", [Lru, Popular, DropLast, Thirds])
def test_a_pure_class_builds_into_a_component_with_the_same_snapshot(plugin):
    component, instance = titan.build(plugin, "built.wasm"), plugin()
    before = titan.snapshot(instance)
    assert titan.snapshot(component) == before and len(before.splitlines()) > 3
    if plugin is Popular:
        assert titan.fit(instance).report == titan.fit(component, "fitted.wasm").report
        assert titan.snapshot(Path("fitted.wasm")) == titan.snapshot(instance) != before


def test_an_objects_hash_follows_the_data_that_it_uses():
    weights = [1]

    class Weighted(titan.Predictor):
        def on_token(self):
            return [titan.Guess(0, weights[0], 0.9)]

    def digest():
        return titan.simulate(plugins=[Weighted()], capacity=16).plugins[0][1]["sha256"]

    first = digest()
    assert digest() == first
    weights[0] = 2
    assert digest() != first
