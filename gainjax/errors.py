"""The one exception for mistakes that the user can mend."""

import difflib
import importlib
from collections.abc import Collection
from typing import Any


class UserError(Exception):
    """A fault in the data, the config or the run folder. The command line prints it without a traceback."""


def nearest(name: str, known: Collection[str]) -> str:
    """The end of a message about a wrong name: the closest right one, or the first few."""
    if close := difflib.get_close_matches(name, known, n=1):
        return f"did you mean {close[0]!r}?"
    return "there are " + ", ".join(map(repr, list(known)[:12])) + (", …" if len(known) > 12 else "")


def require_known(what: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise UserError(f"unknown {what} {name!r}; {nearest(name, known)}")


def extra(module: str, name: str) -> Any:
    """A module that only the extra `name` installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise UserError(f"{name} needs {module}; install gainjax with the extra [{name}]") from None
