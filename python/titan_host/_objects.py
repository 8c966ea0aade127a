"""Python objects as plugins, in this process and with no sandbox."""

import copy
import hashlib
import json
import logging
import secrets
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from . import _native
from ._errors import UsageError
from ._plugins import Adapter, Imports, Manifest, Plugin, Value, extras_of, roles_of

# The attribute in which `fit` leaves what an object saved.
FITTED = "_titan_fitted"
PARAMETER_TYPES = {"boolean": bool, "integer": int, "number": float, "text": str}
LEVELS = {"debug": 10, "info": 20, "warn": 30, "error": 40}

logger = logging.getLogger("titan_host")
calling = threading.local()
# What a plugin raised last, for the error that the engine then reports.
raised: list[BaseException] = []


class Description(NamedTuple):
    label: str
    manifest: Manifest
    roles: list[str]
    extras: list[str]
    sha256: str
    start: Callable[[str, list[str]], "Instance"]


class Instance(Adapter):
    """One run's own copy of a plugin, with the imports that need no engine."""

    def __init__(self, label: str, plugin: Plugin, parameters: str, signals: list[str]) -> None:
        super().__init__(copy.deepcopy(plugin))
        self.label, self.signals = label, signals
        self.parameters: dict[str, Value] = json.loads(parameters)
        self.model: Iterable[int] | None = None

    def call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        calling.instance = self
        try:
            return getattr(self, method)(*arguments)
        except BaseException as error:
            raised[:] = [error]
            raise
        finally:
            calling.instance = None

    def init_policy(self, shape: Iterable[int], model: Iterable[int] | None = None) -> str | None:
        self.model = model
        return super().init_policy(shape)

    def init(self, role: str, *arguments: Any) -> str | None:
        if role in ("predictor", "rerouter"):
            self.model = arguments[0]
        fitted = getattr(self.plugin, FITTED, None)
        refusal = super().init(role, *arguments)
        return self.load(fitted) if refusal is None and fitted is not None else refusal

    def host(self, function: str, name: str, *rest: str) -> object:
        if function == "log":
            logger.log(LEVELS[name], "%s: %s", self.label, *rest)
            return None
        if function == "provides":
            return name in self.signals
        if name not in self.parameters:
            raise KeyError(f"`{name}` is not among the plugin's parameters")
        value = self.parameters[name]
        if type(value) is not PARAMETER_TYPES[function.removesuffix("_parameter")]:
            raise TypeError(f"`{name}` is {value!r}, which `{function}` cannot give")
        return value


def pull(interface: str, function: str, arguments: tuple[Any, ...]) -> Any:
    instance = getattr(calling, "instance", None)
    if instance is None:
        raise UsageError(f"{interface}.{function} works only while TITAN is calling a plugin")
    if interface == "host":
        return instance.host(function, *arguments)
    if function == "model":
        return instance.model
    return _native.pull(interface, function, arguments)


Imports.pull = pull


def describe(plugin: object, taken: Sequence[Description]) -> Description:
    """A name that is taken gets a number, so that several objects of one class can be compared."""
    roles = roles_of(plugin)
    if not isinstance(plugin, Plugin) or not roles:
        what = f"the class {plugin.__name__}" if isinstance(plugin, type) else repr(plugin)
        raise UsageError(
            "a plugin must be a name, a path, or an instance of Policy, Predictor, Rerouter or "
            f"Chunker, and not {what}"
        )
    manifest, labels = plugin.describe(), [other.label for other in taken]
    numbered = (f"{manifest.name}-{number}" for number in range(2, len(labels) + 2))
    label = next(it for it in [manifest.name, *numbered] if it not in labels)

    def start(parameters: str, signals: list[str]) -> Instance:
        return Instance(label, plugin, parameters, signals)

    return Description(label, manifest, roles, extras_of(plugin), fingerprint(plugin), start)


def fingerprint(plugin: Plugin) -> str:
    """Covers the object, its class and the globals that it uses, so that results never mix.

    What cannot be pickled is taken to be new each time.
    """
    import cloudpickle

    module = sys.modules.get(type(plugin).__module__)
    is_borrowed = module and module.__name__ not in cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as undo:
        try:
            if is_borrowed:
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
            return hashlib.sha256(cloudpickle.dumps(plugin)).hexdigest()
        except Exception:
            return secrets.token_hex(32)
