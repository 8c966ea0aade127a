"""Runs language models larger than memory, with plugins that steer the expert cache.

Keywords are the flags of the command `titan-host`, and results have the fields of its JSON.
"""

import os
import sys

from . import _native
from ._commands import bench, compare, fit, leaderboard, record, replay, report, score, simulate
from ._errors import ContextFullError, Error, ModelError, OutOfMemoryError, PluginError, UsageError
from ._flags import spec
from ._model import Delta, Generation, Model, Record, Stream
from ._plugins import (
    Arrival,
    CacheShape,
    Chunker,
    Decision,
    Event,
    EventKind,
    Guess,
    Manifest,
    ModelShape,
    Parameter,
    Policy,
    Position,
    Predictor,
    Proposal,
    Refusal,
    Rerouter,
    Route,
    StageShape,
    cache,
    chunking,
    dataset,
    host,
    routing,
)
from ._tools import build, check, snapshot
from ._trace import Trace
from ._transformers import trace_transformers

if sys.platform == "darwin":
    # As the command does: on the newest Macs MLX would otherwise round f32 to TF32.
    os.environ.setdefault("MLX_ENABLE_TF32", "0")

__version__ = _native.VERSION
__all__ = [
    "Arrival",
    "CacheShape",
    "Chunker",
    "ContextFullError",
    "Decision",
    "Delta",
    "Error",
    "Event",
    "EventKind",
    "Generation",
    "Guess",
    "Manifest",
    "Model",
    "ModelError",
    "ModelShape",
    "OutOfMemoryError",
    "Parameter",
    "PluginError",
    "Policy",
    "Position",
    "Predictor",
    "Proposal",
    "Record",
    "Refusal",
    "Rerouter",
    "Route",
    "StageShape",
    "Stream",
    "Trace",
    "UsageError",
    "bench",
    "build",
    "cache",
    "check",
    "chunking",
    "compare",
    "dataset",
    "fit",
    "host",
    "leaderboard",
    "record",
    "replay",
    "report",
    "routing",
    "score",
    "simulate",
    "snapshot",
    "spec",
    "trace_transformers",
]
