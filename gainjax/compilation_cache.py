"""JAX's persistent compilation cache, as the command line uses it."""

import contextlib
import glob
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gainjax import storage

ENTRY_WARNING = re.compile(r"Error (?:reading|writing) persistent compilation cache entry for '([^']+)'")


@contextlib.contextmanager
def use_compilation_cache() -> Iterator[None]:
    """Caches compiled programs in gainjax's cache, unless `JAX_COMPILATION_CACHE_DIR` is set. Precedes JAX's import."""
    directory = storage.cache_folder() / "compiled"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(directory))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    is_gainjax_cache = os.environ["JAX_COMPILATION_CACHE_DIR"] == str(directory)
    with evict_corrupt_entries(directory) if is_gainjax_cache else contextlib.nullcontext():
        yield


@contextlib.contextmanager
def evict_corrupt_entries(directory: Path) -> Iterator[None]:
    """Deletes a function's entries from `directory` when JAX warns that it could not read or write one of them.

    JAX writes an entry in place and never replaces it, so one that a full disk or SIGKILL truncates would stay.
    """
    show_warning = warnings.showwarning

    def handle_warning(message: Warning | str, *arguments: Any) -> None:
        if not (match := ENTRY_WARNING.match(str(message))):
            show_warning(message, *arguments)
            return
        for file in directory.glob(f"{glob.escape(match[1])}-*"):
            with contextlib.suppress(OSError):  # a read-only cache
                file.unlink()

    with warnings.catch_warnings():
        warnings.filterwarnings("always", ENTRY_WARNING.pattern)
        warnings.showwarning = handle_warning  # type: ignore[assignment]
        yield
