#!/usr/bin/env python3
"""Times TITAN and llama.cpp on the same GGUFs, with random weights at the sizes of real models.

Each model is written twice: cut down, to run in memory, and whole, to run under a memory cap.
Needs root, 55 GB of disk for both, and: pip install gguf huggingface_hub numpy safetensors
"""

import argparse
from pathlib import Path

from random_models import ours, theirs, written
from table import compare, heading, row

from engines import HERE, Llama

MODELS = ["qwen3.5-35b-a3b", "gemma4-26b-a4b"]
CAP = "4G"
PROMPT_TOKENS, DECODED_TOKENS, CAPPED_TOKENS = 256, 32, 12


def resident(args: argparse.Namespace, llama: Llama, name: str) -> None:
    model, prefill, decode = written(args.folder, name, args.layers), [], []
    for _ in range(args.repeats):
        record = ours(args.titan, args.threads, model, (PROMPT_TOKENS, DECODED_TOKENS), None)
        tokens = record["prompt_tokens"]
        prompt_tps = theirs(llama, model, f"-p {tokens} -n 0")
        gen_tps = theirs(llama, model, f"-p 0 -d {tokens} -n {DECODED_TOKENS}")
        prefill.append((record["prompt_tps"], prompt_tps))
        decode.append((record["gen_tps"], gen_tps))
    compare(f"{name}, {args.layers} layers, prefill", prefill)
    compare(f"{name}, {args.layers} layers, decode", decode)


def capped(args: argparse.Namespace, llama: Llama, name: str) -> None:
    model, rounds, records = written(args.folder, name), [], []
    for _ in range(args.repeats):
        records.append(ours(args.titan, args.threads, model, (4, CAPPED_TOKENS), CAP))
        gen_tps = theirs(llama, model, f"-p 0 -d 4 -n {CAPPED_TOKENS}", CAP)
        rounds.append((records[-1]["gen_tps"], gen_tps))
    compare(f"{name} in {CAP}, decode", rounds)
    rate = max(record["bytes_per_token"] * record["gen_tps"] for record in records) / 1e9
    peak = max(record["peak_mib"] for record in records)
    row(f"{name} in {CAP}, TITAN's peak and reads", f"{peak:.0f} MiB, {rate:.1f} GB/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama", type=Path, required=True, help="where llama.cpp is, or is built")
    parser.add_argument("--folder", type=Path, required=True, help="where the models are kept")
    parser.add_argument("--titan", type=Path, default=HERE.parent / "target/release/titan-host")
    parser.add_argument("--models", nargs="+", default=MODELS, help="names in tools/configs")
    parser.add_argument("--only", choices=["resident", "capped"])
    parser.add_argument("--layers", type=int, default=12, help="of the model that runs in memory")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    llama = Llama(args.llama, args.threads)
    heading("Tokens per second", "TITAN", "llama.cpp", "Ratio")
    for name in args.models:
        for measure in [resident, capped]:
            if args.only in (None, measure.__name__):
                measure(args, llama, name)


if __name__ == "__main__":
    main()
