"""From keywords to the command line's flags."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from . import _objects
from ._errors import UsageError
from ._plugins import Plugin, Value

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Spec:
    plugin: StrPath | Plugin
    settings: str


PluginLike = StrPath | Plugin | Spec


def spec(plugin: StrPath | Plugin, **parameters: Value | Iterable[Value]) -> Spec:
    """A plugin with its parameters set. In a sweep, a list of values makes a plugin of each."""
    settings = (f"{key}={','.join(map(text, listed(it)))}" for key, it in parameters.items())
    return Spec(plugin, ",".join(settings))


@dataclass
class CommandLine:
    words: list[str] = field(default_factory=list)
    objects: list[_objects.Description] = field(default_factory=list)

    def add(self, flags: Mapping[str, object]) -> "CommandLine":
        """True is a switch, False and None leave a flag out, and a list repeats it."""
        for key, value in flags.items():
            if key in ("plugin", "plugins"):
                self.words += [f"--plugin={self.name(plugin)}" for plugin in listed(value)]
            elif value is True:
                self.words.append(f"--{key.replace('_', '-')}")
            elif value is not False:
                self.words += [f"--{key.replace('_', '-')}={text(it)}" for it in listed(value)]
        return self

    def name(self, plugin: object) -> str:
        if isinstance(plugin, Spec):
            return f"{self.name(plugin.plugin)}:{plugin.settings}".removesuffix(":")
        if isinstance(plugin, str | os.PathLike):
            return os.fspath(plugin)
        self.objects.append(_objects.describe(plugin, self.objects))
        return f"@{self.objects[-1].label}"


def listed(value: object) -> list[object]:
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | os.PathLike):
        return list(value)
    return [] if value is None else [value]


def text(value: object) -> str:
    if isinstance(value, Mapping):
        return json.dumps(value)
    if isinstance(value, bytes):
        raise UsageError(f"expected text, not the bytes {value[:20]!r}")
    return str(os.fspath(value) if isinstance(value, os.PathLike) else value)
