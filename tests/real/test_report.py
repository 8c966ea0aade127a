"""`report` against reference tables. Needs a release build and their results."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TITAN = ROOT / "target/release/titan-host"
REFERENCE = ROOT.parent / "shared/reference"


def rows(markdown):
    """The rows of the first table in a text, each by its headings and without its intervals."""
    table = re.search(r"(^\|.*\n?)+", markdown, re.MULTILINE)[0]
    headings, _, *body = (
        [cell.split("±")[0].strip() for cell in line[1:-1].split("|")]
        for line in table.splitlines()
    )
    return [dict(zip(headings, cells, strict=True)) for cells in body]


@pytest.mark.skipif(not REFERENCE.is_dir(), reason=f"no reference results in {REFERENCE}")
def test_the_probe_rows_equal_those_of_the_reference():
    readme = (REFERENCE / "README.md").read_text()
    theirs = rows(readme[readme.index("| predictor |") :])
    expected = [row for row in theirs if row["predictor"].startswith("probe")]
    assert len(expected) == 4

    command = [TITAN, "report", REFERENCE / "decode-records.jsonl", "--format", "markdown"]
    ours = rows(subprocess.check_output(command, text=True))
    probes = [row for row in ours if row["predictor"].startswith("probe")]
    assert [{heading: row[heading] for heading in expected[0]} for row in probes] == expected


@pytest.mark.skipif(not REFERENCE.is_dir(), reason=f"no reference results in {REFERENCE}")
def test_the_warmup_rows_equal_those_of_the_byte_reference():
    tables = (REFERENCE / "byte-bench-tables.md").read_text()
    theirs = rows(tables[tables.index("Warmup") : tables.index("Compression")])
    records = REFERENCE / "byte-bench-records.jsonl"

    command = [TITAN, "report", records, "--format", "markdown"]
    ours = rows(subprocess.check_output(command, text=True))
    # Each of its records is the one warm-up of a cell.
    assert len(ours) == len(records.read_text().splitlines()) == 5
    assert ours == [row for row in theirs if row in ours]
    assert list(ours[0]) == list(theirs[0])
