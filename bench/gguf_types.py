#!/usr/bin/env python3
"""Compares TITAN with llama.cpp on the default model, quantised by llama.cpp to each type in turn.

It prints two Markdown tables, and fails if any perplexities differ by 1% or more.
Needs: pip install gguf huggingface_hub numpy safetensors
"""

import argparse
import json
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import gguf
import llama_vocabulary
from gguf_parity import WINDOW, our_perplexity, their_perplexity
from table import comparison, heading, row

from engines import HERE, PROSE, Argument, Llama, Record, run

PLAIN = ["Q4_1", "Q2_K", "Q3_K", "IQ4_NL", "IQ4_XS"]
# These need an importance matrix, and take 5 to 15 CPU-minutes each to quantise.
CODED = ["IQ3_XXS", "IQ3_S", "IQ2_XXS", "IQ2_XS", "IQ2_S"]
LAYERS = 24
# A layer's matrices, but for its router.
MATRIX = r"(attn_(q|k|v|output)|ffn_(gate|up|down)_exps)\.weight"
# The prompt is about 500 tokens.
PROMPT_CHARACTERS, DECODED_TOKENS = 2000, 48
# Loaded into both programs, it makes every clock count the process's CPU time.
CPU_CLOCK = """
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
int clock_gettime(clockid_t clock, struct timespec *now) {
    return syscall(SYS_clock_gettime, CLOCK_PROCESS_CPUTIME_ID, now);
}
"""


def made(path: Path, make: Callable[[Path], object]) -> Path:
    """Makes a file, unless an earlier run has."""
    if not path.exists():
        partial = path.with_suffix(".partial.gguf")
        make(partial)
        partial.rename(path)
    return path


def importance_matrix(llama: Llama) -> Path:
    # From the end of the text, whose start is scored.
    flags = ["-p", PROSE[-8 * WINDOW * 2 :], "--no-escape", "--no-ppl"]
    flags += f"-c {WINDOW} -b {WINDOW} --chunks 2 -t {llama.threads}".split()
    return made(
        llama.folder / "granite-imatrix.gguf",
        lambda out: run(llama.bin / "llama-imatrix", "-m", llama.q4, "-o", out, *flags),
    )


def quantised(llama: Llama, kind: str, layers: range) -> Path:
    """These layers' matrices have this type, the others' Q8_0, and the embedding Q6_K."""
    pattern = rf"blk\.({'|'.join(map(str, layers))})\.{MATRIX}"
    flags: list[Argument] = ["--token-embedding-type", "q6_k", "--tensor-type", f"{pattern}={kind}"]
    # Without one, Q2_K leaves nothing of so small a model.
    if kind in [*CODED, "Q2_K"]:
        flags += ["--imatrix", importance_matrix(llama)]
    program = llama.bin / "llama-quantize"
    path = made(
        llama.folder / f"granite-{kind.lower()}-in-{len(layers)}.gguf",
        lambda out: run(program, *flags, llama.f16, out, "Q8_0", llama.threads),
    )
    tensors = [it for it in gguf.GGUFReader(path).tensors if re.fullmatch(pattern, it.name)]
    found = [it.tensor_type.name for it in tensors]
    if found != [kind] * 7 * len(layers):
        sys.exit(f"{path} has {found}, and not {kind} throughout")
    return path


def repeat_layers(source: Path, layers: range, out: Path) -> None:
    """Gives every layer the matrices of one of these. It costs as much, and talks nonsense."""
    reader, writer = gguf.GGUFReader(source), gguf.GGUFWriter(out, "granitemoe")
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.")):
            item_type = field.types[1] if len(field.types) > 1 else None
            writer.add_key_value(key, field.contents(), field.types[0], item_type)
    tensors = {it.name: it for it in reader.tensors}
    for name, tensor in tensors.items():
        if found := re.fullmatch(rf"blk\.(\d+)\.({MATRIX})", name):
            tensor = tensors[f"blk.{layers[int(found[1]) % len(layers)]}.{found[2]}"]
        writer.add_tensor(name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def perplexities_agree(build: Path, llama: Llama, kind: str, layers: range, windows: int) -> bool:
    model, text = quantised(llama, kind, layers), PROSE[: 8 * WINDOW * windows]
    ids = llama_vocabulary.tokenize(llama.folder, model, [text])[0][: WINDOW * windows]
    ours = our_perplexity(build, model, ids, llama.threads)
    theirs = their_perplexity(llama, model, text, windows)
    gap = ours / theirs - 1
    row(kind, str(len(layers)), f"{ours:.3f}", f"{theirs:.3f}", f"{gap:+.2%}")
    if abs(gap) < 0.01:
        return True
    # Both programs round their activations, and llama.cpp more coarsely. Floats tell which is off.
    with tempfile.TemporaryDirectory(dir=llama.folder) as folder:
        floats, program = Path(folder) / "floats.gguf", llama.bin / "llama-quantize"
        run(program, "--allow-requantize", "--pure", model, floats, "F16", llama.threads)
        exact = their_perplexity(llama, floats, text, windows)
    gap = ours / exact - 1
    row(f"{kind}, unpacked to f16", str(len(layers)), f"{ours:.3f}", f"{exact:.3f}", f"{gap:+.2%}")
    return abs(gap) < 0.01


def race(build: Path, llama: Llama, model: Path, launcher: list[str]) -> list[tuple[float, float]]:
    """Our tokens per second and llama.cpp's: of prefill, and then of decoding."""

    def ours(prompt: str, tokens: int) -> Record:
        flags = f"--raw --ignore-eos --preload --json --threads {llama.threads}".split()
        flags += ["--model", str(model), "--max-tokens", str(tokens)]
        done = run(*launcher, build / "titan-host", "run", *flags, stdin=prompt)
        return dict(json.loads(done.stdout))

    prefill, decode = ours(PROSE[:PROMPT_CHARACTERS], 1), ours(PROSE[:20], DECODED_TOKENS)
    flags = f"-p {prefill['prompt_tokens']} -n {DECODED_TOKENS} -t {llama.threads}".split()
    # Unmapped weights are in memory before the clock starts, as ours are.
    flags += ["-r", "1", "--no-warmup", "--load-mode", "none", "-o", "json"]
    theirs = json.loads(run(*launcher, llama.bin / "llama-bench", "-m", model, *flags).stdout)
    return [(prefill["prompt_tps"], theirs[0]["avg_ts"]), (decode["gen_tps"], theirs[1]["avg_ts"])]


def speeds(args: argparse.Namespace, llama: Llama, kind: str, layers: range) -> None:
    with tempfile.TemporaryDirectory(dir=llama.folder) as folder:
        model, launcher = quantised(llama, kind, layers), []
        if len(layers) < LAYERS:
            source, model = model, Path(folder) / "repeated.gguf"
            repeat_layers(source, layers, model)
        if args.cpu_time:
            clock = Path(folder).resolve() / "clock.so"
            run("cc", "-shared", "-fPIC", "-xc", "-", "-o", clock, stdin=CPU_CLOCK)
            launcher = ["env", f"LD_PRELOAD={clock}"]
        rounds = [race(args.build, llama, model, launcher) for _ in range(args.repeats)]
    prefill, decode = (list(measure) for measure in zip(*rounds, strict=True))
    row(kind, *comparison(prefill), *comparison(decode))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama", type=Path, required=True, help="where llama.cpp is, or is built")
    parser.add_argument("--build", type=Path, default=HERE.parent / "target/release")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--types", nargs="+", choices=PLAIN + CODED, default=PLAIN + CODED)
    parser.add_argument("--windows", type=int, default=4, help="of 512 tokens; 0 for speed only")
    parser.add_argument("--repeats", type=int, default=3, help="0 for perplexity only")
    parser.add_argument(
        "--coded-layers",
        type=int,
        choices=range(1, LAYERS + 1),
        default=LAYERS,
        metavar="N",
        help="to save time, give only N layers an IQ2 or IQ3 type, and time copies of those",
    )
    parser.add_argument(
        "--cpu-time", action="store_true", help="for a busy machine; use it with --threads 1"
    )
    args = parser.parse_args()

    llama, first = Llama(args.llama, args.threads), (LAYERS - args.coded_layers) // 2
    middle = range(first, first + args.coded_layers)
    cases = [(kind, middle if kind in CODED else range(LAYERS)) for kind in args.types]
    agree = []
    if args.windows:
        heading("Type", "Layers", "Perplexity", "llama.cpp's", "Gap")
        agree = [perplexities_agree(args.build, llama, *case, args.windows) for case in cases]
    if args.repeats:
        heading("Type", "Prefill", "llama.cpp", "Ratio", "Decode", "llama.cpp", "Ratio")
        for case in cases:
            speeds(args, llama, *case)
    sys.exit(0 if all(agree) else 1)


if __name__ == "__main__":
    main()
