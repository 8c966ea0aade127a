"""Writes tests/fixtures/torch: what torch.save makes of awkward state dicts, and their values."""

import argparse
import collections
import os
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "torch"


class Hostile:
    """Makes a folder when it is unpickled."""

    def __reduce__(self) -> tuple[Any, ...]:
        return os.mkdir, ("the-pickle-was-executed",)


def main() -> None:
    torch.manual_seed(0)
    block = torch.randn(4, 5, 6)
    tensors = {
        "plain": block,
        "tied": block,
        "offset": block[2],
        "transposed": block[1].T,
        "permuted": block.permute(2, 0, 1),
        "stepped": block[1:, ::2, 3:5],
        "expanded": block[0, 1].expand(3, 6),
        "unit_axis": block[3, :1].T,
        "scalar": block[3, 4, 5],
        "empty": block[:0],
        "parameter": torch.nn.Parameter(torch.randn(3)),
        "bf16": block.bfloat16()[1].T,
        "f16": block.half()[3],
        "f64": block.double()[0, 0],
        "i64": torch.arange(-2, 3),
        "bool": block[0, 0] > 0,
    }
    FOLDER.mkdir(exist_ok=True)
    dense = {
        name: tensor.detach().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    save_file(dense, FOLDER / "expected.safetensors")

    state: Any = collections.OrderedDict(tensors)
    state._metadata = collections.OrderedDict({"": {"version": 1}})
    state["hostile"] = Hostile()
    state["config"] = argparse.Namespace(rate=0.1, seed=-(2**70), sizes=[1, {2}], raw=b"\xff")
    torch.save(state, FOLDER / "views.pt")
    torch.save({"step": 7, "state_dict": state}, FOLDER / "wrapped.pt", pickle_protocol=5)

    for tensor in dense.values():
        vars(tensor)["_no_weight_decay"] = True
    torch.save(dense, FOLDER / "attributes.pt")


if __name__ == "__main__":
    main()
