"""Write the tiny random models in tests/fixtures, each with its reference's logits.

usage: python tools/make_fixtures.py [NAME...]      (needs torch, transformers and mlx-lm)

Some are also converted by llama.cpp, whose source is the folder that LLAMA_CPP names.
The output depends only on the seeds here, those libraries' versions and the CPU's rounding.
"""

import argparse
import shutil
from pathlib import Path

import torch
from fixtures import (
    by_mlx,
    by_transformers,
    fp8,
    gemma_and_glm,
    gpt_neox,
    granite_tiny,
    in_every_format,
    mixed_layers,
    rerouted,
)

ROOT = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
WRITERS = {
    "granite-tiny": granite_tiny.write,
    **by_transformers.WRITERS,
    **by_mlx.WRITERS,
    **fp8.WRITERS,
    **gemma_and_glm.WRITERS,
    **gpt_neox.WRITERS,
    **in_every_format.WRITERS,
    **mixed_layers.WRITERS,
    # This runs some of the models above.
    **rerouted.WRITERS,
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the tiny models in tests/fixtures.")
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all of them")
    names = parser.parse_args().names or WRITERS
    if unknown := [name for name in names if name not in WRITERS]:
        parser.error(f"no fixture is called {unknown[0]} (there are {', '.join(WRITERS)})")
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    for name in names:
        shutil.rmtree(ROOT / name, ignore_errors=True)
        WRITERS[name](ROOT / name)
        print(name)


if __name__ == "__main__":
    main()
