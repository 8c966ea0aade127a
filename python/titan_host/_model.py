"""A model that stays loaded."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from . import _jobs, _native
from ._errors import UsageError
from ._flags import CommandLine, PluginLike, StrPath

Prompt = str | bytes | Iterable[int] | Iterable[Mapping[str, str]]


class Record(dict[str, Any]):
    """What `--json` would print. Its fields are attributes too."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"the record has no field `{name}`") from None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]


class Generation(Record):
    """The record of one answer."""

    text: str
    reasoning: str
    tokens: list[int]
    finish_reason: str
    gen_tps: float


class Delta(NamedTuple):
    """What one step adds to an answer."""

    text: str
    reasoning: str
    token: int | None


class Stream(Iterator[Delta]):
    """An answer as it is written. Closing or dropping it stops the model."""

    def __init__(self, job: _native.Job) -> None:
        self._events = _jobs.follow(job, bars=False)
        self._job = job
        self._result: Generation | None = None

    def __next__(self) -> Delta:
        for kind, fields in self._events:
            if kind == "delta":
                return Delta(*fields)
            self._result = Generation(fields)
        raise StopIteration

    def result(self) -> Generation:
        """Waits for the rest of the answer."""
        for _ in self:
            pass
        if self._result is None:
            raise UsageError("the answer was closed or failed before its end")
        return self._result

    def close(self) -> None:
        self._job.cancel()
        self._events.close()


class Model:
    """Loads a model. The keywords are `titan-host run`'s flags for the model, engine and plugins.

    Calls from several threads take turns, and none holds the GIL.
    """

    def __init__(
        self, model: StrPath | None = None, *, plugins: Sequence[PluginLike] = (), **flags: object
    ) -> None:
        line = CommandLine().add({"model": model, "plugins": plugins, **flags})
        self._native = _native.Model()
        with _jobs.command(line):
            list(_jobs.follow(self._native.open(line.words)))

    def generate(self, prompt: Prompt, **flags: object) -> Generation:
        """Answers a text, token ids, or a chat as dicts of `role` and `content`.

        The keywords are `run`'s flags for one answer, such as `raw` and `max_tokens`.
        """
        return self.stream(prompt, **flags).result()

    def stream(self, prompt: Prompt, **flags: object) -> Stream:
        """As `generate`, piece by piece."""
        return Stream(self._native.generate(plain(prompt), CommandLine().add(flags).words))

    def score(self, text: str | bytes | Iterable[int], *, stepwise: bool = False) -> Record:
        """How well the model predicts a text or token ids, as `titan-host score` gives it."""
        with _jobs.command(CommandLine()):
            [(_, fields)] = _jobs.follow(self._native.score(plain(text), stepwise))
        return Record(fields)

    def close(self) -> None:
        """Frees its memory."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def plain(prompt: Prompt) -> "_native.Prompt":
    items: list[Any] = [] if isinstance(prompt, str | bytes) else list(prompt)
    if isinstance(prompt, str | bytes) and prompt:
        return prompt.encode() if isinstance(prompt, str) else prompt
    if not items:
        raise UsageError("the text is empty")
    if all(isinstance(it, Mapping) and set(it) == {"role", "content"} for it in items):
        return [(message["role"], message["content"]) for message in items]
    try:
        ids = [operator.index(item) for item in items]
    except TypeError:
        raise UsageError("expected a text, token ids, or dicts of `role` and `content`") from None
    if not all(0 <= it < 1 << 32 for it in ids):
        raise UsageError("a token id is out of range")
    return ids
