"""Routing traces as numpy arrays."""

import json
import os
import secrets
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._errors import Error
from ._flags import StrPath

if TYPE_CHECKING:
    import pandas
    from numpy.typing import ArrayLike, NDArray

SEQUENCE_DEFAULTS = {"prompt_tokens": 0, "family": "general", "split": "fit"}


class Trace(os.PathLike[str]):
    """A trace's file, which any `trace=` takes. Each array is read when it is first used.

    A row is a token, and layers count only those with experts. An array that the trace does not
    hold is None.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).absolute()
        with self._open() as file:
            self.metadata: dict[str, str] = file.metadata() or {}
            self._names = set(file.keys())
        if "picks" not in self._names or "experts" not in self.metadata:
            raise Error(f"{path} is not a trace: it needs the tensor `picks` and `experts`")
        if self.metadata.get("titan_trace", "1") != "1":
            raise Error(f"{path} is of a newer format; it needs a newer titan-host")

    @classmethod
    def write(
        cls,
        path: StrPath,
        arrays: Mapping[str, "ArrayLike"],
        *,
        experts: int,
        sequences: Sequence[Mapping[str, object]] | None = None,
        **metadata: object,
    ) -> "Trace":
        """Writes arrays and metadata under the names that the trace format gives them."""
        import numpy
        from safetensors.numpy import save_file

        fields = {"titan_trace": 1, "experts": experts, **metadata}
        if sequences is not None:
            fields["sequences"] = json.dumps(list(map(dict, sequences)), default=int)
        target = Path(path).resolve()
        partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
        try:
            # safetensors would make a file that only its owner can read.
            partial.touch()
            mode = (target if target.exists() else partial).stat().st_mode
            tensors = {name: numpy.ascontiguousarray(it) for name, it in arrays.items()}
            save_file(tensors, partial, {key: str(value) for key, value in fields.items()})
            partial.chmod(mode)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
        return cls(path)

    @cached_property
    def picks(self) -> "NDArray[Any]":
        """[rows, layers, top-k], best first, as int64."""
        with self._open() as file:
            picks: NDArray[Any] = file.get_tensor("picks").astype("int64")
        return picks

    @cached_property
    def tokens(self) -> "NDArray[Any] | None":
        """[rows], as int64."""
        return self._read("tokens", "int64")

    @cached_property
    def logits(self) -> "NDArray[Any] | None":
        """[rows, layers, experts], as float32 like the rest."""
        return self._read("logits")

    @cached_property
    def probabilities(self) -> "NDArray[Any] | None":
        """[rows, layers, experts]"""
        import numpy

        if "probabilities" in self._names or self.logits is None:
            return self._read("probabilities")
        powers: NDArray[Any] = numpy.exp(self.logits - self.logits.max(-1, keepdims=True))
        powers /= powers.sum(-1, keepdims=True)
        return powers

    @cached_property
    def lookahead(self) -> "NDArray[Any] | None":
        """[rows, layers, depth, experts]: at [r, l, d], the logits of layer l + d + 1."""
        return self._read("lookahead")

    @cached_property
    def hidden(self) -> "NDArray[Any] | None":
        """[rows, layers, hidden size]"""
        return self._read("hidden")

    @cached_property
    def sequences(self) -> "pandas.DataFrame":
        """Each sequence's `rows`, `prompt_tokens`, `family` and `split`, in order."""
        import pandas

        listed = json.loads(self.metadata.get("sequences", "null")) or [{"rows": len(self.picks)}]
        return pandas.DataFrame([{"rows": 0} | SEQUENCE_DEFAULTS | it for it in listed])

    def rows(self, split: str) -> "NDArray[Any]":
        """Which rows are in the split "fit" or "heldout", as a mask for the arrays."""
        if split not in ("fit", "heldout"):
            raise ValueError(f'the split must be "fit" or "heldout", not {split!r}')
        names = self.sequences["split"].str.lower().replace({"train": "fit", "test": "heldout"})
        return (names == split).to_numpy().repeat(self.sequences["rows"].to_numpy())

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Trace({str(self.path)!r})"

    def _read(self, name: str, dtype: str = "float32") -> "NDArray[Any] | None":
        if name not in self._names:
            return None
        with self._open() as file:
            array: NDArray[Any] = file.get_tensor(name).astype(dtype, copy=False)
        return array

    def _open(self) -> Any:
        from safetensors import SafetensorError, safe_open

        try:
            return safe_open(self.path, "numpy")
        except SafetensorError as error:
            raise Error(f"cannot read {self.path}: {error}") from None
