"""The exceptions. Their messages name options as the command line spells them."""


class Error(Exception):
    """Anything that TITAN refuses, or that fails in it."""


class UsageError(Error, ValueError):
    """An option, a prompt or a schema is invalid."""


class ModelError(Error):
    """The model could not be found, downloaded, quantised or read."""


class PluginError(Error):
    """A plugin could not be loaded, refused the run, or failed in a strict one.

    If a Python object raised an exception, that is the `__cause__`.
    """


class ContextFullError(Error):
    """The input is longer than the model's context."""


class OutOfMemoryError(Error, MemoryError):
    """The model or the input does not fit in `memory`."""


# By the names of the Rust crate's `ErrorKind`.
BY_KIND: dict[str, type[Error]] = {
    "InvalidOptions": UsageError,
    "InvalidInput": UsageError,
    "InvalidSchema": UsageError,
    "InvalidTools": UsageError,
    "Model": ModelError,
    "Plugin": PluginError,
    "PluginFault": PluginError,
    "ContextFull": ContextFullError,
    "OutOfMemory": OutOfMemoryError,
}
