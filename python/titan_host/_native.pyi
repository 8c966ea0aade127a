from collections.abc import Sequence
from typing import Any

VERSION: str

Prompt = bytes | list[int] | list[tuple[str, str]]

class Job:
    def wait(self, seconds: float) -> tuple[str, str] | None:
        """The next event, unless that long passes: a record or a delta as JSON, or the end."""

    def cancel(self) -> None:
        """Asks it to stop. Its end still comes as an event."""

class Model:
    def open(self, flags: Sequence[str]) -> Job: ...
    def generate(self, prompt: Prompt, flags: Sequence[str]) -> Job: ...
    def score(self, text: Prompt, stepwise: bool) -> Job: ...
    def close(self) -> None: ...

def main(arguments: Sequence[str]) -> int:
    """Is the command `titan-host`, with this process's streams and Ctrl-C."""

def start() -> None:
    """Keeps all that commands would print, from now on, for their jobs and for `messages`."""

def run(arguments: Sequence[str]) -> Job:
    """Starts a command. Only one may run at a time."""

def set_worker(words: Sequence[str]) -> None:
    """Sets how `bench` starts the process for a cell, until `start` is called again."""

def messages() -> list[tuple[bool, str]]:
    """Takes the lines that were logged, each with whether it is a warning."""

def progress() -> tuple[str, int, int] | None:
    """The label, the position and the total of the task in hand."""

def offer(plugins: Sequence[Any]) -> None:
    """Replaces the `_objects.Description`s that specs can name, as `@label`."""

def pull(interface: str, function: str, arguments: Sequence[int]) -> Any:
    """Answers one of the contract's imports, for the plugin that this thread is calling."""
