"""Check a pack against its source, sharing no code with the packer.

usage: python tools/check_pack.py SOURCE_DIR PACK_DIR      (needs numpy and safetensors)
"""

import argparse
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

# The greatest root-mean-square error of a matrix, relative to its weights, by bits. Trained
# weights have outliers, and Granite's worst matrix has 0.102 at 4 bits.
TOLERANCE = {4: 0.105, 8: 0.007}
ALIGNMENT = 4096
DTYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2", "U32": "<u4", "U8": "u1"}
EXPERT = re.compile(r"(.+)\.experts\.(\d+)\.(\w+)")
# What a source may call the parts of a pack's names.
RENAMED = [("block_sparse_moe", "mlp"), ("router.layer", "router")]

Array = NDArray[Any]


class Checkpoint:
    """The tensors of a folder. They are mapped by hand because numpy has no bf16."""

    def __init__(self, folder: Path) -> None:
        self.tensors: dict[str, Array] = {}
        self.offsets: dict[str, int] = {}
        for path in sorted(folder.glob("model*.safetensors")):
            file = np.memmap(path, mode="r")
            start = 8 + int.from_bytes(file[:8].tobytes(), "little")
            header = json.loads(file[8:start].tobytes())
            header.pop("__metadata__", None)
            for name, info in header.items():
                first, end = (start + offset for offset in info["data_offsets"])
                data = file[first:end].view(DTYPES[info["dtype"]])
                self.tensors[name], self.offsets[name] = data.reshape(info["shape"]), first


def to_f32(stored: Array) -> Array:
    if stored.dtype == np.uint16:
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float32)


def find(source: Checkpoint, *names: str) -> Array:
    renamed = [name.replace(ours, theirs) for name in names for ours, theirs in RENAMED]
    return next(source.tensors[name] for name in [*names, *renamed] if name in source.tensors)


def original(source: Checkpoint, module: str) -> Array:
    expert = EXPERT.fullmatch(module)
    if expert is None or f"{module}.weight" in source.tensors:
        return to_f32(find(source, f"{module}.weight"))
    block, index, part = expert[1], int(expert[2]), expert[3]
    is_down = part in ("down_proj", "w2")
    names = ("down_proj", "output_linear") if is_down else ("gate_up_proj", "input_linear")
    stack = find(source, f"{block}.experts.{names[0]}", f"{block}.{names[1]}.weight")
    matrix = to_f32(stack[index])
    if f"{block}.experts.down_proj_bias" in source.tensors:  # gpt-oss
        return matrix.T
    return matrix if is_down else np.split(matrix, 2)[0 if part in ("gate_proj", "w1") else 1]


def dequantise(pack: Checkpoint, module: str, bits: int, group: int) -> Array:
    """MLX's rule: scale * q + bias, with the first element in a word's lowest bits."""
    words = pack.tensors[f"{module}.weight"]
    levels = (words[..., None] >> np.arange(0, 32, bits, dtype=np.uint32)) & (2**bits - 1)
    scales, biases = (to_f32(pack.tensors[f"{module}.{part}"]) for part in ("scales", "biases"))
    groups = levels.reshape(len(words), -1, group).astype(np.float32)
    return np.reshape(groups * scales[..., None] + biases[..., None], (len(words), -1))


def main() -> None:
    parser = argparse.ArgumentParser(description="Check a pack against its source.")
    parser.add_argument("source", type=Path)
    parser.add_argument("pack", type=Path)
    args = parser.parse_args()
    source, pack = Checkpoint(args.source), Checkpoint(args.pack)
    usual = json.loads((args.pack / "config.json").read_text())["quantization"]
    with safe_open(args.pack / "model.safetensors", framework="numpy") as file:
        names = file.keys()
        print(f"safetensors opens it: {len(names)} tensors, metadata {file.metadata()}")

    failures: list[str] = []
    errors: dict[int, list[float]] = {}
    for module in (name.removesuffix(".weight") for name in names if name.endswith(".weight")):
        expected = original(source, module)
        is_first = module.endswith(("gate_proj", "gate_up_proj", "w1"))
        if is_first and pack.offsets[f"{module}.weight"] % ALIGNMENT:
            failures.append(f"{module} is not aligned")
        if f"{module}.scales" not in pack.tensors:
            if not np.array_equal(to_f32(pack.tensors[f"{module}.weight"]), expected):
                failures.append(f"{module} differs from its source")
            continue
        settings = usual.get(module, usual)
        restored = dequantise(pack, module, settings["bits"], settings["group_size"])
        error = float(np.linalg.norm(restored - expected) / np.linalg.norm(expected))
        errors.setdefault(settings["bits"], []).append(error)
        if not error <= TOLERANCE[settings["bits"]]:
            failures.append(f"{module} has a relative error of {error:.4f}")

    for bits, found in sorted(errors.items()):
        mean, worst = np.mean(found), max(found)
        print(f"{bits} bits: {len(found)} matrices, relative error {mean:.4f}, at most {worst:.4f}")
    if failures or not errors:
        raise SystemExit("\n".join(failures) or "nothing is quantised")


if __name__ == "__main__":
    main()
