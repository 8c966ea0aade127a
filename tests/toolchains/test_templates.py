"""Every template, from `plugin new` to a live run, with the real toolchains.

Needs a release build, and the tools that `.ci/run templates` installs. The four languages share
each role's snapshot, so each is checked against three other implementations.
"""

import functools
import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TITAN = os.environ.get("TITAN_HOST") or ROOT / "target/release/titan-host"
SNAPSHOTS = Path(__file__).parent / "snapshots"
SOURCES = {"rust": "src/lib.rs", "c": "plugin.c", "python": "plugin.py", "js": "plugin.js"}
BAD_SETTINGS = {
    "predictor": "rate=2",
    "policy": "share=-1",
    "rerouter": "margin=-1",
    "chunker": "longest=0",
}
LIVE = (
    *("--model", ROOT / "tests/fixtures/granite-tiny", "--capacity", "3", "--strict", "--json"),
    *("--raw", "--prompt", "hello there", "--max-tokens", "24", "--ignore-eos"),
)

each_language = pytest.mark.parametrize("lang", SOURCES)
each_role = pytest.mark.parametrize("role", BAD_SETTINGS)
each_expert_role = pytest.mark.parametrize("role", ["predictor", "policy"])


def run(folder, *command, status=0):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def titan(folder, *arguments, status=0):
    return run(folder, TITAN, *arguments, status=status)


def records(folder, *arguments):
    return [json.loads(line) for line in titan(folder, *arguments).stdout.splitlines()]


def new(parent, lang, role):
    titan(parent, "plugin", "new", "mine", "--role", role, "--lang", lang)
    return parent / "mine"


def insert(file, anchor, *lines):
    """Puts `lines` before the one that holds `anchor`, and returns the last one's number."""
    text = file.read_text().splitlines()
    [at] = [number for number, line in enumerate(text) if anchor in line]
    indent = text[at].removesuffix(text[at].lstrip())
    text[at:at] = [indent + line for line in lines]
    file.write_text("\n".join(text) + "\n")
    return at + len(lines)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    @functools.cache
    def project(lang, role):
        folder = new(tmp_path_factory.mktemp(f"{lang}-{role}"), lang, role)
        assert "warning:" not in titan(folder, "plugin", "build").stderr
        return folder

    return project


@each_role
@each_language
def test_passes_its_check(built, lang, role):
    titan(built(lang, role), "plugin", "check")


@each_role
@each_language
def test_decides_as_the_other_languages_do(built, lang, role):
    snapshot = SNAPSHOTS / f"{role}.snap"
    [record] = records(built(lang, role), "plugin", "test", "--snapshot", snapshot, "--json")
    assert record["outcome"] == "matches"


@each_role
@each_language
def test_refuses_a_bad_parameter(built, lang, role):
    setting = BAD_SETTINGS[role]
    refusal = titan(built(lang, role), "plugin", "test", f"mine.wasm:{setting}", status=1)
    assert f"refused to start: `{setting.partition('=')[0]}` must be" in refusal.stderr


@each_expert_role
@pytest.mark.parametrize("lang", ["c", "python", "js"])
def test_simulates_as_rust_does(built, lang, role):
    """Over a whole split, and with the guesses and their cancellations that a snapshot lacks."""

    def counts(lang):
        partner = "lookahead" if role == "policy" else "lru"
        flags = ["--plugin", "mine.wasm", "--plugin", partner, "--capacity", "12", "--json"]
        # Each language's time would change which guesses are read.
        rows = records(built(lang, role), "simulate", *flags, "--split=heldout", "--fuel-ns=0")
        assert rows[0]["prefetch"]["used"] > 0
        return [(row["misses_per_token"], row["prefetch"]) for row in rows]

    assert counts(lang) == counts("rust")


@each_expert_role
@each_language
def test_runs_live_and_leaves_the_output_alone(built, lang, role):
    [plain] = records(ROOT, *LIVE)
    [record] = records(built(lang, role), *LIVE, "--plugin", "mine.wasm")
    assert record[role] == "mine"
    assert record["tokens"] == plain["tokens"]


@each_language
def test_a_rerouter_runs_live_as_rusts_does(built, lang):
    def live(lang):
        [record] = records(built(lang, "rerouter"), *LIVE, "--lossy", "--plugin=mine.wasm:margin=2")
        return record["tokens"], record["decode"]["misses"]

    # Misses compare only on the same tokens, and a rerouter changes what is generated.
    def misses(*flags):
        ids = ",".join(map(str, range(1, 250, 3)))
        score = ["score", *LIVE[:6], "--ids", ids, "--stepwise", *flags]
        return records(built(lang, "rerouter"), *score)[0]["cache_misses"]

    assert misses("--lossy", "--plugin=mine.wasm:margin=2") < misses("--plugin", "none")
    assert lang == "rust" or live(lang) == live("rust")


@pytest.mark.parametrize("fixture", ["hnet-2stage", "bolmo"])
@each_language
def test_a_chunker_runs_live_as_rusts_does(built, lang, fixture):
    def live(lang):
        flags = ["--model", ROOT / "tests/fixtures" / fixture, "--plugin", "mine.wasm", "--strict"]
        answer = ["--prompt", "one two unmistakable", "--max-tokens", "24", "--ignore-eos"]
        [record] = records(built(lang, "chunker"), *flags, *answer, "--json")
        return record["tokens"], [stage["starts"] for stage in record["stages"]]

    tokens, starts = live(lang)
    assert starts[0][:4] == [0, 4, 8, 16]
    assert len(tokens) == 24 and starts[0][-1] > 32
    assert lang == "rust" or (tokens, starts) == live("rust")


@pytest.mark.parametrize("lang", ["python", "js"])
def test_an_interpreter_lasts_250_000_calls(built, tmp_path, lang):
    # Each key is new, so each needs a call that names a victim.
    keys = tmp_path / "keys.txt"
    keys.write_text("".join(f"{key}\n" for key in range(250_008)))
    flags = ["--keys", keys, "--plugin", "mine.wasm", "--capacity", "8", "--json"]
    [record] = records(built(lang, "policy"), "simulate", *flags)
    assert record["misses"] == 250_008


@pytest.mark.parametrize(
    ("lang", "printing", "failing", "message", "place"),
    [
        ("rust", 'println!("at {layer}");', 'assert!(layer < 1, "oh no");', "oh no", "lib.rs:{}:"),
        ("c", r'printf("at %u\n", layer);', "assert(layer < 1);", "layer < 1", "routing: {})"),
        ("python", 'print("at", layer)', "1 / (1 - layer)", "ZeroDivisionError", "py, line {}"),
        ("js", 'console.log("at", layer);', "if (layer) oh.no();", "oh is not defined", "js:{}:"),
    ],
    ids=list(SOURCES),
)
def test_printing_and_failing_show_their_text(tmp_path, lang, printing, failing, message, place):
    folder = new(tmp_path, lang, "predictor")
    line = insert(folder / SOURCES[lang], "After the last layer", printing, failing)
    titan(folder, "plugin", "build")
    *log, error = titan(folder, *LIVE, "--plugin", "mine.wasm", status=1).stderr.splitlines()
    assert [line for line in log if line.startswith("mine: at ")] == ["mine: at 0", "mine: at 1"]
    assert message in error
    assert place.format(line) in error


def test_javascript_shows_top_level_printing_and_a_bug_in_init(tmp_path):
    folder = new(tmp_path, "js", "policy")
    insert(folder / "plugin.js", "class Segments", "console.log(new Map([[1n, [2]]]));")
    line = insert(folder / "plugin.js", "this.pools =", "shape.no.such;")
    titan(folder, "plugin", "build")
    *log, error = titan(folder, "plugin", "test", status=1).stderr.splitlines()
    assert 'mine: [["1n",[2]]]' in log
    assert "TypeError" in error
    assert f"plugin.js:{line}:" in error


@each_language
def test_a_toolchains_error_reaches_the_user(tmp_path, lang):
    folder = new(tmp_path, lang, "predictor")
    line = insert(folder / SOURCES[lang], "After the last layer", "not = = code")
    errors = titan(folder, "plugin", "build", status=1).stderr
    assert f"{Path(SOURCES[lang]).name}:{line}:" in errors or f"line {line}" in errors
    assert not (folder / "mine.wasm").exists()


def test_a_project_can_have_several_roles_and_be_fittable(tmp_path):
    folder = new(tmp_path, "js", "predictor")
    settings = folder / "titan-plugin.toml"
    roles = '["predictor", "policy"]\nfittable = true'
    settings.write_text(settings.read_text().replace('["predictor"]', roles))
    assert "plugin.js does not export" in titan(folder, "plugin", "build", status=1).stderr

    (tmp_path / "other").mkdir()
    (new(tmp_path / "other", "js", "policy") / "plugin.js").rename(folder / "policy.js")
    share = '{ name: "share", doc: "", default: { tag: "number", val: 0.5 } },'
    insert(folder / "plugin.js", 'name: "rate"', share)
    insert(
        folder / "plugin.js",
        "export const predictor",
        'export { policy } from "./policy.js";',
        "export const state = { save: () => [], load() {} };",
        'export const training = { fit: () => "nothing to learn" };',
    )
    titan(folder, "plugin", "build")
    fitting = titan(folder, "fit", "--plugin", "mine.wasm", "--out", "fitted.wasm")
    assert "nothing to learn" in fitting.stdout + fitting.stderr


def test_a_predictor_can_have_the_extras(tmp_path):
    folder = new(tmp_path, "js", "predictor")
    with (folder / "titan-plugin.toml").open("a") as settings:
        settings.write('extras = ["prompt-observer", "early-predictor"]\n')
    insert(
        folder / "plugin.js",
        "export const predictor",
        'export const promptObserver = { onPrompt: (layer) => console.log("heard", layer) };',
        "export const earlyPredictor = {",
        '  beforeLayer: (layer) => (console.log("before", layer, routing.hidden().length), []),',
        "};",
    )
    titan(folder, "plugin", "build")
    log = titan(folder, *LIVE, "--plugin", "mine.wasm").stderr.splitlines()
    assert {"mine: heard 2", "mine: before 0 128"} <= set(log)


def test_a_project_of_the_first_release_still_builds(tmp_path):
    """JavaScript names the version in each import, and so does the glue that a build adds."""
    folder = new(tmp_path, "js", "policy")
    for file in [folder / "plugin.js", *(folder / "wit").iterdir()]:
        file.write_text(file.read_text().replace("@1.1.0", "@1.0.0"))
    titan(folder, "plugin", "build")
    [record] = records(folder, "plugin", "check", "--json")
    assert record["interface"] == "1.0.0"


@each_role
def test_python_is_clean(built, role):
    for command in ["ruff format --check", "ruff check", "mypy --strict --follow-imports=silent"]:
        run(built("python", role), *command.split(), "plugin.py")


@each_role
def test_rust_is_clean(built, role, monkeypatch):
    if toolchain := os.environ.get("TITAN_WASM_TOOLCHAIN"):
        # Cargo looks in its home for clippy and rustfmt first, unless that is on the path too.
        home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
        monkeypatch.setenv("PATH", f"{toolchain}/bin:{home}/bin", prepend=":")
    linker = "--config=target.'cfg(unix)'.linker='cc'"
    clippy = f"clippy --release --target wasm32-unknown-unknown {linker} -- -D warnings"
    for command in ["fmt --check", clippy]:
        run(built("rust", role), "cargo", *command.split())
