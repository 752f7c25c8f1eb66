"""Writes generated Avazu rows as CSV: `python -m benchmarks.gpu_check.avazu_writer ROW_COUNT DIRECTORY`."""

import os
import sys
from pathlib import Path

from benchmarks import preparation

if __name__ == "__main__":
    row_count, directory = int(sys.argv[1]), Path(sys.argv[2])
    directory.mkdir(exist_ok=True)
    preparation.write(row_count, directory)
    for path in directory.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())  # so that no write-back overlaps a timing
