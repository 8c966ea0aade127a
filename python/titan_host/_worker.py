"""The process for one cell of `bench`, when some of its plugins are Python objects."""

import pickle
import sys
from pathlib import Path

from . import _native

if __name__ == "__main__":
    # The records go to stdout, so a plugin's printing must not.
    sys.stdout = sys.stderr
    sys.path[:], plugins = pickle.loads(Path(sys.argv[1]).read_bytes())
    _native.offer(pickle.loads(plugins))
    sys.exit(_native.main(sys.argv[2:]))
