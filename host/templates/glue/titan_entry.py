"""Gives all the methods of an exported class one `self`.

componentize-py would make an instance for each method, and they would not see each other's state.
"""

import functools
import sys
from collections.abc import Callable
from types import ModuleType

import plugin

exported: ModuleType = plugin
if "titan_host" in sys.modules:
    import titan_exports

    exported = titan_exports


@functools.cache
def __getattr__(name: str) -> Callable[[], object]:
    instance = getattr(exported, name)()
    return lambda: instance
