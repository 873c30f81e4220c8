"""The one error that users see as a message instead of a traceback."""

import importlib
from types import ModuleType


class FixguardError(Exception):
    """Bad input or a missing part. The message names the cause."""


def describe(error: Exception) -> str:
    """An error as one line for a user, without Python's errno and quoting."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def missing_extra(purpose: str, module: str, extra: str) -> FixguardError:
    return FixguardError(
        f"{purpose} needs {module}: install fixguard with its '{extra}' extra,"
        f" as in pip install '.[{extra}]'"
    )


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Imports a module that only an optional extra installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(purpose, error.name or module, extra) from error
