"""Waiting for native work: its records, its log, its progress and Ctrl-C."""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from . import _native, _objects
from ._errors import BY_KIND, Error, PluginError
from ._flags import CommandLine

Fields = dict[str, Any]
POLL_SECONDS = 0.05
# Work that is over sooner shows no bar.
QUIET_SECONDS = 0.5

# The commands share one interrupt and one list of plugins, so they take turns.
turn = threading.Lock()
# Those that were cancelled, and that a second Ctrl-C did not wait for.
stopping: list[_native.Job] = []


@contextmanager
def command(line: CommandLine) -> Iterator[None]:
    with turn:
        while stopping:
            wait_for(stopping[0])
        _native.start()
        _native.offer(line.objects)
        try:
            yield
        finally:
            _native.offer([])


def records(line: CommandLine, prepare: Callable[[], None] = lambda: None) -> list[Fields]:
    """Runs a command to its end."""
    with command(line):
        prepare()
        return [fields for _, fields in follow(_native.run(line.words))]


def follow(job: _native.Job, bars: bool = True) -> Generator[tuple[str, Any], None, None]:
    """Yields a job's records and deltas. If it is left early, the job is stopped first."""
    bar, has_ended = Bar(), False
    _objects.raised.clear()
    try:
        while not has_ended:
            kind, text = job.wait(POLL_SECONDS) or ("", "")
            has_ended = kind not in ("", "record", "delta")
            for is_warning, message in _native.messages():
                (_objects.logger.warning if is_warning else _objects.logger.info)("%s", message)
            bar.show(_native.progress() if bars else None)
            if kind in ("record", "delta"):
                yield kind, json.loads(text)
    finally:
        bar.show(None)
        if not has_ended:
            job.cancel()
            stopping.append(job)
            wait_for(job)
    if kind != "done":
        if _objects.raised and kind in ("Other", "Plugin", "PluginFault"):
            raise PluginError(text) from _objects.raised.pop()
        raise BY_KIND.get(kind, Error)(text)


def wait_for(job: _native.Job) -> None:
    while (job.wait(POLL_SECONDS) or ("record",))[0] in ("record", "delta"):
        pass
    with suppress(ValueError):
        stopping.remove(job)


class Bar:
    """Mirrors the task in hand with tqdm, in a terminal or a notebook."""

    def __init__(self) -> None:
        self.bar: Any = None
        self.started = time.monotonic()
        is_watched = "ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())
        self.is_wanted = is_watched and not os.environ.get("TQDM_DISABLE")

    def show(self, task: tuple[str, int, int] | None) -> None:
        if self.bar is not None and (task is None or task[0] != self.bar.desc):
            self.bar.close()
            self.bar = None
        if task is None or not self.is_wanted or time.monotonic() - self.started < QUIET_SECONDS:
            return
        label, position, total = task
        if self.bar is None:
            from tqdm.auto import tqdm

            self.bar = tqdm(desc=label, total=total or None, unit_scale=total > 1e4, leave=False)
        self.bar.total = total or None
        self.bar.update(position - self.bar.n)
