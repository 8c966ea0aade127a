"""These tests run against the installed wheel, each in a folder of its own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures"
TINY = FIXTURES / "granite-tiny"


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*words):
    """The records of the command that the wheel installs."""
    program = Path(sys.executable).with_name("titan-host")
    done = subprocess.run([program, *map(str, words), "--json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]
