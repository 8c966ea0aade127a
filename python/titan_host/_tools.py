"""The plugin tools: checks, snapshots, and building a class into a component."""

import inspect
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from . import _jobs
from ._errors import PluginError, UsageError
from ._flags import CommandLine, PluginLike, StrPath
from ._model import Record
from ._plugins import Plugin, extras_of, roles_of


def check(plugin: PluginLike, **flags: object) -> Record:
    """Tries a plugin on edge cases, as `titan-host plugin check` does. A failure raises."""
    return Record(on_plugin("check", plugin, flags)[0])


def snapshot(plugin: PluginLike, **flags: object) -> str:
    """A plugin's decisions on a trace or a text, as `titan-host plugin test` stores them."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "decisions.snap")
        on_plugin("test", plugin, {**flags, "snapshot": path})
        return path.read_text()


def build(plugin: type[Plugin], out: StrPath) -> Path:
    """Makes a sandboxed component of a class that takes no arguments. It needs componentize-py.

    The class's file goes into the component, so it must import only the standard library and
    `titan_host`, and do nothing else when it is imported.
    """
    try:
        source = Path(inspect.getfile(plugin)).read_bytes()
    except (OSError, TypeError):
        raise UsageError(f"to build {plugin!r}, put the class in a file of its own") from None
    instance = plugin()
    roles, extras = roles_of(instance), extras_of(instance)
    settings = {
        "version": 1,
        "name": "built",
        "lang": "python",
        "roles": roles,
        "fittable": "training" in extras,
        "extras": [it for it in extras if it not in ("state", "training")],
    }
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "built")
        plugin_command(folder, "new", "built", "--role", roles[0], "--lang", "python")
        lines = (f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
        (project / "titan-plugin.toml").write_text("".join(lines))
        (project / "plugin_source.py").write_bytes(source)
        (project / "plugin.py").write_text(f"from plugin_source import {plugin.__name__}\n")
        # The tool is looked for there, and so is found beside this Python.
        (project / ".venv").symlink_to(sys.prefix)
        plugin_command(project, "build")
        partial = Path(f"{Path(out).resolve()}.partial")
        shutil.copyfile(project / "built.wasm", partial)
        partial.replace(Path(out).resolve())
    return Path(out)


def on_plugin(command: str, plugin: PluginLike, flags: dict[str, object]) -> list[_jobs.Fields]:
    line = CommandLine(["plugin", command, "--json"]).add(flags)
    line.words += ["--", line.name(plugin)]
    return _jobs.records(line)


def plugin_command(folder: StrPath, *words: str) -> None:
    """In a process of its own, since these commands work in the current folder."""
    command = [sys.executable, "-P", "-m", "titan_host", "plugin", *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise PluginError(done.stderr.strip())
