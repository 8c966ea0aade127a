"""The contract's exports, for a `plugin.py` that holds a subclass of one of `titan_host`'s."""

import dataclasses
import importlib
import pkgutil
from typing import Any

import plugin
import titan_host
import wit_world.exports
import wit_world.imports
from componentize_py_types import Err

# `collections` imports these only when it first needs them, which in a component is too late.
for lazy in ["copy", "heapq"]:
    importlib.import_module(lazy)


def modules_of(package: Any) -> dict[str, Any]:
    """A component has no files, so every module is loaded while it is built."""
    names = [module.name for module in pkgutil.iter_modules(package.__path__)]
    return {name: importlib.import_module(f"{package.__name__}.{name}") for name in names}


def the_class() -> type:
    classes = {it for it in vars(plugin).values() if isinstance(it, type)}
    own = {it for it in classes if issubclass(it, titan_host.Plugin)}
    own = {it for it in own if it.__module__ != "titan_host"}
    leaves = own - {base for it in own for base in it.__mro__[1:]}
    if len(leaves) != 1:
        raise TypeError(f"plugin.py must hold one plugin class, and holds {len(leaves)}")
    return leaves.pop()


def plain(value: Any) -> Any:
    """Records become tuples."""
    if dataclasses.is_dataclass(value):
        return tuple(vars(value).values())
    if isinstance(value, list) and value and dataclasses.is_dataclass(value[0]):
        return [plain(item) for item in value]
    return value


def pull(interface: str, function: str, arguments: tuple[Any, ...]) -> Any:
    if function == "log":
        arguments = (imports["host"].Level[arguments[0].upper()], arguments[1])
    return plain(getattr(imports[interface], function)(*arguments))


def accept(refusal: str | None) -> None:
    if refusal is not None:
        raise Err(refusal)


def guesses(answer: list[Any]) -> list[Any]:
    return [imports["routing"].Guess(*guess) for guess in answer]


exports, imports = modules_of(wit_world.exports), modules_of(wit_world.imports)
titan_host.Imports.pull = pull
adapter = titan_host.Adapter(the_class()())


class Plugin:
    def describe(self) -> Any:
        types = exports["plugin"]
        cases = {bool: "Boolean", int: "Integer", float: "Number", str: "Text"}
        name, version, doc, parameters, needs = adapter.plugin.describe()
        typed = [
            types.Parameter(key, about, getattr(types, f"Value_{cases[type(value)]}")(value))
            for key, about, value in parameters
        ]
        return types.Manifest(name, version, doc, typed, list(needs))


class Policy:
    def init(self, shape: Any) -> None:
        accept(adapter.init_policy(plain(shape)))

    def begin_sequence(self) -> None:
        adapter.begin_sequence("policy", None)

    def step(self, pool: int, events: list[Any], arrivals: list[Any]) -> Any:
        heard = [(event.kind.value, event.entry, event.key) for event in events]
        return adapter.step(pool, heard, plain(arrivals))


class Predictor:
    def init(self, model: Any, guesses_per_layer: int) -> None:
        accept(adapter.init_predictor(plain(model), guesses_per_layer))

    def begin_sequence(self) -> None:
        adapter.begin_sequence("predictor", None)

    def on_token(self) -> list[Any]:
        return guesses(adapter.on_token())

    def on_routing(self, layer: int, picks: list[int]) -> list[Any]:
        return guesses(adapter.on_routing(layer, picks))


class PromptObserver:
    def on_prompt(self, layer: int, picks: list[int]) -> None:
        adapter.on_prompt(layer, picks)


class EarlyPredictor:
    def before_layer(self, layer: int) -> list[Any]:
        return guesses(adapter.before_layer(layer))


class Rerouter:
    def init(self, model: Any) -> None:
        accept(adapter.init_rerouter(plain(model)))

    def begin_sequence(self) -> None:
        adapter.begin_sequence("rerouter", None)

    def reroute(self, proposal: Any) -> Any:
        return exports["rerouter"].Route(*adapter.reroute(plain(proposal)))


class Chunker:
    def init(self, shape: Any) -> None:
        accept(adapter.init_chunker(plain(shape)))

    def begin_sequence(self, sequence: int) -> None:
        adapter.begin_sequence("chunker", sequence)

    def decide(self, sequence: int, text: bytes, positions: list[Any]) -> list[Any]:
        decisions = adapter.decide(sequence, text, plain(positions))
        return [exports["chunker"].Decision(*decision) for decision in decisions]


class State:
    def save(self) -> Any:
        return adapter.save()

    def load(self, saved: bytes) -> None:
        accept(adapter.load(saved))


class Training:
    def fit(self) -> Any:
        try:
            return adapter.fit()
        except titan_host.Refusal as refusal:
            raise Err(str(refusal)) from None
