"""CRC-32C checksums, which detect accidental corruption of a run or an export."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import google_crc32c

from gainjax import storage
from gainjax.errors import UserError
from gainjax.threads import map_in_threads

CHECKSUM_FILE = "checksums.json"
BLOCK_BYTES = 4 << 20


def write_checksums(directory: Path, files: Iterable[Path]) -> None:
    """Writes the checksums of the regular `files`, by their paths relative to `directory`, to its `CHECKSUM_FILE`."""
    paths = sorted(filter(Path.is_file, files))
    names = (path.relative_to(directory).as_posix() for path in paths)
    checksums = map_in_threads(_compute_file_checksum, paths)
    storage.write_json(directory / CHECKSUM_FILE, dict(zip(names, checksums, strict=True)))


def verify_checksums(directory: Path, prefix: str = "") -> None:
    """Raises a `UserError` if a file whose relative path starts with `prefix` does not match its checksum.

    A directory that gainjax 0.1.0 wrote has no checksums. A missing file is left to the code that needs it.
    """
    if not (checksum_file := directory / CHECKSUM_FILE).exists():
        return
    try:
        checksums = dict(json.loads(checksum_file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{checksum_file} is damaged: {error}") from None
    files = {directory / name: checksum for name, checksum in checksums.items() if name.startswith(prefix)}
    paths = list(filter(Path.is_file, files))
    for path, checksum in zip(paths, map_in_threads(_compute_file_checksum, paths), strict=True):
        require_checksum(path, checksum, files[path])


def compute_json_checksum(content: Any) -> str:
    return f"{google_crc32c.value(json.dumps(content).encode()):08x}"


def require_checksum(file: Path, actual: str, expected: str) -> None:
    if actual != expected:
        raise UserError(f"{file} is damaged: its checksum is {actual}, expected {expected}; restore it from a copy")


def _compute_file_checksum(file: Path) -> str:
    checksum = 0
    with file.open("rb") as stream:
        while block := stream.read(BLOCK_BYTES):
            checksum = google_crc32c.extend(checksum, block)
    return f"{checksum:08x}"
