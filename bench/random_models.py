"""GGUF files with random weights at the sizes of real models, and one timed run on such a file."""

import json
import sys
from pathlib import Path

from engines import HERE, PROSE, Argument, Llama, Record, evict, figure, run

TOOLS = HERE.parent / "tools"


def written(folder: Path, name: str, layers: int | None = None) -> Path:
    path = folder / f"{name}-{layers or 'all'}.gguf"
    if not path.exists():
        cut: list[Argument] = ["--layers", layers] if layers else []
        config = TOOLS / f"configs/{name}.json"
        run(sys.executable, TOOLS / "random_checkpoint.py", config, path, *cut)
    return path


def ours(
    titan: Path, threads: int, model: Path, tokens: tuple[int, int], cap: str | None, *more: str
) -> Record:
    """`tokens` are those of the prompt, which has one for each byte, and those to decode."""
    prompt, decoded = tokens
    flags = f"--raw --ignore-eos --json --strict --temperature 1 --threads {threads}".split()
    flags += ["--max-tokens", str(1 + decoded), *more]
    flags += ["--memory", cap] if cap else ["--preload", "--nocache"]
    evict(model)
    text = PROSE.encode("ascii", "ignore")[:prompt].decode()
    done = run(titan, "run", "--model", model, *flags, cap=cap, stdin=text)
    peak = figure(r"capped: peak (\d+) MiB", done.stderr) if cap else None
    return dict(json.loads(done.stdout), peak_mib=peak)


def theirs(llama: Llama, model: Path, flags: str, cap: str | None = None) -> float:
    # Unmapped weights are in memory before the clock starts, as ours are. Under a cap they must be
    # mapped, and repacking them would copy them into memory that cannot be paged.
    flags += " --repack 0" if cap else " --load-mode none"
    flags += f" -t {llama.threads} -r 1 --no-warmup -o json"
    evict(model)
    done = run(llama.bin / "llama-bench", "-m", model, *flags.split(), cap=cap)
    return float(json.loads(done.stdout)[0]["avg_ts"])
