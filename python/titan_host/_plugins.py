"""Plugins as Python classes. They mirror `wit/`, which states the rules of each function.

This file is also all of `titan_host` inside a component, so it uses only the standard library.
"""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, cast

Value = bool | int | float | str
ROLES = ("policy", "predictor", "rerouter", "chunker")
# Each optional interface, and the method that a plugin defines to have it.
EXTRAS = {
    "prompt-observer": "on_prompt",
    "early-predictor": "before_layer",
    "state": "save",
    "training": "fit",
}


class Refusal(Exception):
    """Raise it in `init`, `load` or `fit` to turn a run down, with a reason for the user."""


class Parameter(NamedTuple):
    name: str
    doc: str
    default: Value


class Manifest(NamedTuple):
    name: str
    version: str
    doc: str
    parameters: Sequence[Parameter]
    needs: Sequence[str]


class ModelShape(NamedTuple):
    layers: int
    experts: int
    top_k: int
    hidden_size: int
    vocabulary: int


class Guess(NamedTuple):
    layer: int
    expert: int
    score: float


class CacheShape(NamedTuple):
    pools: int
    capacity: int


class EventKind(IntEnum):
    INSERT = 0
    PREFETCH = 1
    HIT = 2
    PIN = 3
    RELEASE = 4
    REMOVE = 5


class Event(NamedTuple):
    kind: EventKind
    entry: int
    key: int | None


class Arrival(NamedTuple):
    key: int | None
    guess: bool


class Proposal(NamedTuple):
    layer: int
    scores: list[float]
    picks: list[int]
    weights: list[float]
    resident: list[bool]
    free_slots: int


class Route(NamedTuple):
    experts: Sequence[int]
    weights: Sequence[float] | None = None


class StageShape(NamedTuple):
    stage: int
    stages: int
    hidden_size: int


class Position(NamedTuple):
    offset: int
    probability: float
    proposed: bool


class Decision(NamedTuple):
    starts_chunk: bool
    weight: float = 1.0


class Plugin:
    """What every role has. Define `save`, `load` and `fit` to make a plugin that can be fitted.

    A class with several roles names each one's `init` and `begin_sequence` after it, as in
    `policy_init`.
    """

    name: str = ""
    parameters: Sequence[Parameter] = ()
    needs: Sequence[str] = ()

    def describe(self) -> Manifest:
        """By default, the name is the class's in lower case, and the doc its docstring's start."""
        own = re.sub("(?<=[a-z0-9])(?=[A-Z])", "-", type(self).__name__).lower()
        doc = (type(self).__doc__ or "").strip().partition("\n")[0]
        return Manifest(self.name or own, "0.1.0", doc, self.parameters, self.needs)


class Policy(Plugin):
    """Chooses what a cache evicts. By default, that is the entry that was released longest ago."""

    def init(self, shape: CacheShape) -> None:
        pass

    def begin_sequence(self) -> None:
        pass

    def step(self, pool: int, events: list[Event], arrivals: list[Arrival]) -> Iterable[int]:
        released = vars(self).setdefault("_released", {}).setdefault(pool, {})
        for kind, entry, _ in events:
            if kind is EventKind.RELEASE:
                released[entry] = None
            elif kind in (EventKind.PIN, EventKind.REMOVE):
                released.pop(entry, None)
        victims = [entry for entry, _ in zip(released, arrivals, strict=False)]
        for victim in victims:
            del released[victim]
        return victims


class Predictor(Plugin):
    """Guesses which experts will be picked. Define `on_prompt` or `before_layer` to hear more."""

    def init(self, model: ModelShape, guesses_per_layer: int) -> None:
        pass

    def begin_sequence(self) -> None:
        pass

    def on_token(self) -> Iterable[Guess]:
        return []

    def on_routing(self, layer: int, picks: list[int]) -> Iterable[Guess]:
        return []


class Rerouter(Plugin):
    """Changes which experts run, under `lossy=True`. By default it changes nothing."""

    def init(self, model: ModelShape) -> None:
        pass

    def begin_sequence(self) -> None:
        pass

    def reroute(self, proposal: Proposal) -> Route:
        return Route(proposal.picks)


class Chunker(Plugin):
    """Decides where a byte model's chunks start. By default it follows the model's proposals."""

    def init(self, shape: StageShape) -> None:
        pass

    def begin_sequence(self, sequence: int) -> None:
        pass

    def decide(self, sequence: int, bytes: bytes, positions: list[Position]) -> Iterable[Decision]:
        return [Decision(position.proposed, position.probability) for position in positions]


class Imports:
    """One interface that a plugin pulls from, during a call."""

    # Whatever runs the plugin sets this. It takes the interface, the function and its arguments.
    pull: Callable[[str, str, tuple[Any, ...]], Any]

    def _get(self, function: str, *arguments: object) -> Any:
        return Imports.pull(type(self).__name__.lower(), function, arguments)


class Host(Imports):
    def log(self, level: str, message: str) -> None:
        """The level is "debug", "info", "warn" or "error"."""
        self._get("log", level, message)

    def provides(self, signal: str) -> bool:
        return bool(self._get("provides", signal))

    def boolean_parameter(self, name: str) -> bool:
        return bool(self._get("boolean_parameter", name))

    def integer_parameter(self, name: str) -> int:
        return int(self._get("integer_parameter", name))

    def number_parameter(self, name: str) -> float:
        return float(self._get("number_parameter", name))

    def text_parameter(self, name: str) -> str:
        return str(self._get("text_parameter", name))


class Routing(Imports):
    def model(self) -> ModelShape | None:
        shape = self._get("model")
        return None if shape is None else ModelShape(*shape)

    def position(self) -> int:
        return int(self._get("position"))

    def layer(self) -> int | None:
        return cast("int | None", self._get("layer"))

    def tokens(self) -> list[int]:
        return list(self._get("tokens"))

    def picks(self, layer: int) -> list[int]:
        return list(self._get("picks", layer))

    def probabilities(self, layer: int) -> list[float]:
        return list(self._get("probabilities", layer))

    def lookahead(self, layer: int) -> list[float]:
        return list(self._get("lookahead", layer))

    def hidden(self) -> list[float]:
        return list(self._get("hidden"))

    def resident(self, layer: int) -> list[int]:
        return list(self._get("resident", layer))

    def future_picks(self, ahead: int, layer: int) -> list[int]:
        return list(self._get("future_picks", ahead, layer))


class Cache(Imports):
    def capacity(self, pool: int) -> int:
        return int(self._get("capacity", pool))

    def size(self, entry: int) -> int | None:
        return cast("int | None", self._get("size", entry))

    def layer(self, entry: int) -> int | None:
        return cast("int | None", self._get("layer", entry))

    def parent(self, entry: int) -> int | None:
        return cast("int | None", self._get("parent", entry))

    def depth(self, entry: int) -> int | None:
        return cast("int | None", self._get("depth", entry))

    def guesses(self) -> list[Guess]:
        return [Guess(*guess) for guess in self._get("guesses")]

    def next_use(self, entry: int) -> int | None:
        return cast("int | None", self._get("next_use", entry))


class Chunking(Imports):
    def hidden(self, index: int) -> list[float]:
        return list(self._get("hidden", index))


class Dataset(Imports):
    def sequences(self) -> int:
        return int(self._get("sequences"))

    def tokens(self, sequence: int) -> list[int]:
        return list(self._get("tokens", sequence))

    def picks(self, sequence: int, layer: int) -> list[int]:
        return list(self._get("picks", sequence, layer))

    def probabilities(self, sequence: int, layer: int) -> list[float]:
        return list(self._get("probabilities", sequence, layer))

    def lookahead(self, sequence: int, layer: int, target: int) -> list[float]:
        return list(self._get("lookahead", sequence, layer, target))

    def hidden(self, sequence: int, layer: int) -> list[float]:
        return list(self._get("hidden", sequence, layer))

    def bytes(self, sequence: int) -> bytes:
        return bytes(self._get("bytes", sequence))


host, routing, cache, chunking, dataset = Host(), Routing(), Cache(), Chunking(), Dataset()


def roles_of(plugin: object) -> list[str]:
    classes = (Policy, Predictor, Rerouter, Chunker)
    return [role for role, base in zip(ROLES, classes, strict=True) if isinstance(plugin, base)]


def extras_of(plugin: object) -> list[str]:
    return [extra for extra, method in EXTRAS.items() if hasattr(plugin, method)]


class Adapter:
    """Calls a plugin with plain tuples, and makes plain numbers of what it answers."""

    KINDS = tuple(EventKind)

    def __init__(self, plugin: Any) -> None:
        self.plugin = plugin

    def init(self, role: str, *arguments: object) -> str | None:
        """Gives the plugin's reason if it refuses, as `load` does."""
        return self._refusal(self._of_role(role, "init"), *arguments)

    def init_policy(self, shape: Iterable[int], model: Iterable[int] | None = None) -> str | None:
        return self.init("policy", CacheShape(*shape))

    def init_predictor(self, model: Iterable[int], guesses_per_layer: int) -> str | None:
        return self.init("predictor", ModelShape(*model), guesses_per_layer)

    def init_rerouter(self, model: Iterable[int]) -> str | None:
        return self.init("rerouter", ModelShape(*model))

    def init_chunker(self, shape: Iterable[int]) -> str | None:
        return self.init("chunker", StageShape(*shape))

    def begin_sequence(self, role: str, sequence: int | None) -> None:
        self._of_role(role, "begin_sequence")(*([] if sequence is None else [sequence]))

    def step(self, pool: int, events: Iterable[Any], arrivals: Iterable[Any]) -> list[int]:
        heard = [Event(self.KINDS[kind], entry, key) for kind, entry, key in events]
        victims = self.plugin.step(pool, heard, [Arrival(*arrival) for arrival in arrivals])
        return [operator.index(victim) for victim in _listed(victims, "step")]

    def on_token(self) -> list[Guess]:
        return self._guesses("on_token")

    def on_routing(self, layer: int, picks: list[int]) -> list[Guess]:
        return self._guesses("on_routing", layer, picks)

    def before_layer(self, layer: int) -> list[Guess]:
        return self._guesses("before_layer", layer)

    def on_prompt(self, layer: int, picks: list[int]) -> None:
        self.plugin.on_prompt(layer, picks)

    def reroute(self, proposal: Iterable[Any]) -> Route:
        route = self.plugin.reroute(Proposal(*proposal))
        if not isinstance(route, Route):
            raise TypeError(f"`reroute` must return a Route, not {type(route).__name__}")
        weights = None if route.weights is None else [float(weight) for weight in route.weights]
        return Route([operator.index(expert) for expert in route.experts], weights)

    def decide(self, sequence: int, text: bytes, positions: Iterable[Any]) -> list[Decision]:
        decisions = self.plugin.decide(sequence, text, [Position(*it) for it in positions])
        return [Decision(bool(it), float(weight)) for it, weight in _listed(decisions, "decide")]

    def fit(self) -> str:
        return str(self.plugin.fit() or "")

    def save(self) -> bytes:
        return bytes(self.plugin.save())

    def load(self, saved: bytes) -> str | None:
        return self._refusal(self.plugin.load, saved)

    def _of_role(self, role: str, function: str) -> Any:
        own = getattr(self.plugin, f"{role}_{function}", None)
        if own is not None or len(roles_of(self.plugin)) == 1:
            return own or getattr(self.plugin, function)
        if getattr(self.plugin, function).__module__ != __name__:
            raise TypeError(f"a plugin with several roles must name it `{role}_{function}`")
        return lambda *_: None

    def _guesses(self, method: str, *arguments: object) -> list[Guess]:
        guesses = _listed(getattr(self.plugin, method)(*arguments), method)
        index = operator.index
        return [Guess(index(layer), index(expert), float(it)) for layer, expert, it in guesses]

    @staticmethod
    def _refusal(function: Callable[..., object], *arguments: object) -> str | None:
        try:
            function(*arguments)
        except Refusal as refusal:
            return str(refusal)
        return None


def _listed(answer: Iterable[Any] | None, method: str) -> Iterable[Any]:
    if answer is None:
        raise TypeError(f"`{method}` must return a list, not None")
    return answer
