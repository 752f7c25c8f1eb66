"""The location of the cache, and atomic writes of files and directories."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock

from gainjax.errors import UserError

PRIVATE_CACHE_DIRECTORIES = ("tables", "data", "searches", "compiled")  # all that is derived from a user's rows
URL_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")  # `Path` reduces the two slashes of a URL to one


def cache_folder() -> Path:
    """Returns the cache's root directory, in which only the owner can read what is derived from a user's rows.

    An existing root keeps its mode, since `GAINJAX_CACHE` may name a directory with other uses.
    """
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "gainjax"
    root = Path(os.environ.get("GAINJAX_CACHE") or default).expanduser().absolute()
    with contextlib.suppress(OSError):  # a read-only cache can still be read
        root.mkdir(0o700, parents=True, exist_ok=True)
        for name in PRIVATE_CACHE_DIRECTORIES:
            (root / name).mkdir(0o700, exist_ok=True)
            (root / name).chmod(0o700)
    return root


def parse_output_path(output: str | Path) -> Path:
    """Returns `output` with `~` expanded, and raises a `UserError` if it is a URL."""
    if URL_SCHEME.match(str(output)):
        raise UserError(f"cannot write to the URL {str(output)!r}; give a local path, and upload the result")
    return Path(output).expanduser()


@contextlib.contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Yields a temporary path, which replaces `file` if no error occurs.

    A symlink is followed, and an existing file keeps its mode and group. A device or a pipe is written directly.
    """
    if file.exists() and not file.is_file():
        yield file
        return
    file = file.resolve()
    with _lock_temp_path(file) as temp_path:
        temp_path.touch(0o600 if file.exists() else 0o666, exist_ok=False)
        yield temp_path
        _replace_path(temp_path, file)


@contextlib.contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yields a temporary directory, which becomes `folder` if it is filled and no error occurs."""
    directory = folder.resolve()
    directory.parent.mkdir(parents=True, exist_ok=True)
    with _lock_temp_path(directory) as temp_directory:
        temp_directory.mkdir(0o700 if directory.exists() else 0o777, exist_ok=True)
        yield temp_directory
        if any(temp_directory.glob("*")):
            _replace_path(temp_directory, directory)


def write_text(file: Path, text: str) -> None:
    with replacing(file) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(file: Path, content: Any) -> None:
    write_text(file, json.dumps(content, indent=2, allow_nan=False) + "\n")


def build_once(folder: Path, build: Callable[[Path], object]) -> Path:
    """`folder`, filled by `build` unless it exists. Of several processes one builds, and the others wait."""
    if not folder.exists():
        with new_folder(folder) as draft:
            if not folder.exists():
                build(draft)
    return folder


@contextlib.contextmanager
def _lock_temp_path(target: Path) -> Iterator[Path]:
    """Yields an unused path beside `target`, to one writer at a time, and removes it and its lock on exit.

    The name is the same for every writer, so that the next one removes what a killed process has left.
    """
    temp_path, lock_path = (target.with_name(f".{target.name}.{suffix}") for suffix in ("partial", "lock"))
    with FileLock(lock_path):
        try:
            _remove_path(temp_path)
            yield temp_path
        finally:
            _remove_path(temp_path)
            lock_path.unlink(missing_ok=True)


def _replace_path(source: Path, target: Path) -> None:
    """Renames `source` to `target`, with the mode and group of an existing `target`."""
    if target.exists():
        with contextlib.suppress(PermissionError):  # the user is not in that group
            os.chown(source, -1, target.stat().st_gid)
        shutil.copymode(target, source)
    source.replace(target)


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
