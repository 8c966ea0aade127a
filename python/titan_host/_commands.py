"""The commands as functions. Their keywords are the command line's flags."""

import json
import os
import pickle
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _jobs, _native, _objects
from ._errors import UsageError
from ._flags import CommandLine, PluginLike, Spec, StrPath, listed
from ._model import Record
from ._plugins import Plugin
from ._trace import Trace

if TYPE_CHECKING:
    from pandas import DataFrame

    # What a command gave, the name of a file of results, or several of those.
    Results = DataFrame | StrPath | Sequence[DataFrame | StrPath]

Plugins = Sequence[PluginLike]
# The flags that name a file of lines, and the field that a plain text becomes there.
LISTS = {"prompts": "prompt", "texts": "text"}


def simulate(*, plugins: Plugins = (), **flags: object) -> "DataFrame":
    """Replays traces through the cache. There is a row for each cell, split and family."""
    return frame(run("simulate", "--json", plugins=plugins, **flags))


def bench(*, plugins: Plugins = (), **flags: object) -> "DataFrame":
    """Times the real engine, with a row for each run. It also appends them to `out`."""
    import cloudpickle

    with lists_as_files(flags) as folder:
        line = CommandLine(["bench", "--json"]).add({"plugins": plugins, **flags})

        # Each cell has a process of its own, which gets the objects through a file.
        def hand_over() -> None:
            path = folder / "plugins.pickle"
            path.write_bytes(pickle.dumps((sys.path, cloudpickle.dumps(line.objects))))
            _native.set_worker([sys.executable, "-P", "-m", "titan_host._worker", str(path)])

        return frame(_jobs.records(line, hand_over) if line.objects else _jobs.records(line))


def score(*, plugins: Plugins = (), **flags: object) -> "DataFrame":
    """Loads a model and scores files (`text`) or strings (`texts`), with a row for each."""
    return frame(run("score", "--json", plugins=plugins, **flags))


def record(out: StrPath = "trace.safetensors", **flags: object) -> Trace:
    """Traces a model as it answers `prompts`, or as it reads the files of `text`."""
    run("record", out=out, **flags)
    return Trace(out)


def fit(plugin: PluginLike, out: StrPath | None = None, **flags: object) -> Record:
    """Has a plugin learn from traces. A component is written to `out`.

    A Python object keeps what it saved, and each later run loads that after `init`.
    """
    subject = plugin.plugin if isinstance(plugin, Spec) else plugin
    if not isinstance(subject, Plugin):
        return Record(run("fit", "--json", plugin=plugin, out=out, **flags)[0])
    if out is not None:
        raise UsageError("an object keeps its own state; to write a file, `build` it and fit that")
    with tempfile.TemporaryDirectory() as folder:
        state = Path(folder, "state")
        [fields] = run("fit", "--json", plugin=plugin, out=state, **flags)
        setattr(subject, _objects.FITTED, state.read_bytes())
    return Record(fields | {"out": None})


def replay(trace: StrPath | None = None, *, plugins: Plugins = (), **flags: object) -> "DataFrame":
    """Replays requests through simulated servers. There is a row for each cell.

    The rest of the summary, with a search's findings as `searches`, is in `attrs["summary"]`.
    """
    [summary] = run("replay", "--json", trace=trace, plugins=plugins, **flags)
    cells = frame(summary.pop("cells"))
    cells.attrs["summary"] = summary
    return cells


def leaderboard(*, plugins: Plugins = (), **flags: object) -> "DataFrame":
    """Ranks the bundled plugins and these on a fixed suite."""
    return frame(run("leaderboard", "--json", plugins=plugins, **flags))


def report(
    results: "Results", out: StrPath | None = None, **flags: object
) -> "dict[str, DataFrame]":
    """Each table by its name, with its intervals. `out` gets them as files, and the figures.

    `only` and `label` take dicts, and `size` a pair.
    """
    import pandas

    for key in ("only", "label"):
        if isinstance(pairs := flags.get(key), Mapping):
            flags[key] = [f"{name}={it}" for name, values in pairs.items() for it in listed(values)]
    if isinstance(size := flags.get("size"), tuple | list):
        flags["size"] = "x".join(map(str, size))
    parts: list[Any] = [results] if isinstance(results, pandas.DataFrame) else listed(results)
    with tempfile.TemporaryDirectory() as folder:
        files = [as_file(part, Path(folder, f"{index}.jsonl")) for index, part in enumerate(parts)]
        line = CommandLine(["report", "--json"]).add({"out": out, **flags})
        line.words += ["--", *files]
        return {table["name"]: frame(table["rows"]) for table in _jobs.records(line)}


def compare(results: "Results", baseline: str | Sequence[str] = ()) -> "DataFrame":
    """Each row's change against a baseline plugin on the same sequences, with its 95% interval."""
    import pandas

    tables = report(results, baseline=baseline)
    changes = [table for name, table in tables.items() if name.endswith("-comparison")]
    if not changes:
        raise UsageError("no two of these results differ only in a plugin")
    return pandas.concat(changes, ignore_index=True)


def run(*words: str, **flags: object) -> list[_jobs.Fields]:
    with lists_as_files(flags):
        return _jobs.records(CommandLine(list(words)).add(flags))


@contextmanager
def lists_as_files(flags: dict[str, object]) -> Iterator[Path]:
    """Puts a file in place of a list of prompts or texts."""
    with tempfile.TemporaryDirectory() as folder:
        for key, field in LISTS.items():
            if flags.get(key) is not None and not isinstance(flags[key], str | os.PathLike):
                entries = [{field: it} if isinstance(it, str) else it for it in listed(flags[key])]
                flags[key] = write_lines(Path(folder, f"{key}.jsonl"), entries)
        yield Path(folder)


def as_file(results: "DataFrame | StrPath", path: Path) -> str:
    if isinstance(results, str | os.PathLike):
        return os.fspath(results)
    # pandas fills a missing field with NaN, which alone differs from itself.
    rows = results.to_dict("records")
    records = [{key: value for key, value in row.items() if value == value} for row in rows]
    summary = results.attrs.get("summary")
    return write_lines(path, [summary | {"cells": records}] if summary else records)


def write_lines(path: Path, entries: Iterable[object]) -> str:
    path.write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))
    return str(path)


def frame(records: list[_jobs.Fields]) -> "DataFrame":
    import pandas

    return pandas.DataFrame(records)
