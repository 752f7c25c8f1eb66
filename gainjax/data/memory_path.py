"""An in-memory copy of a directory, which no later change on disk affects."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class MemoryPath:
    """The read-only part of `Path` for a flat directory of `files` by name, or for its file `name`."""

    files: Mapping[str, bytes] = field(repr=False)
    name: str = ""

    def __truediv__(self, name: str) -> "MemoryPath":
        return MemoryPath(self.files, name)

    def exists(self) -> bool:
        return self.name in self.files

    def read_bytes(self) -> bytes:
        if not self.exists():
            raise FileNotFoundError(f"the model has no file {self.name}")
        return self.files[self.name]


def read_directory(directory: Path, patterns: Iterable[str]) -> MemoryPath:
    """Reads the files of `directory` that match any of the glob `patterns`."""
    return MemoryPath({file.name: file.read_bytes() for pattern in patterns for file in directory.glob(pattern)})
