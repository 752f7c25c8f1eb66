"""Scalars in TensorBoard's file format. Its own writers import PyTorch or TensorFlow, which takes seconds."""

import os
import struct
import time
from pathlib import Path

import google_crc32c

# Field numbers of the protocol buffers Event, Summary, Summary.Value and SessionLog.
WALL_TIME, STEP, FILE_VERSION, SUMMARY, SESSION_LOG = 1, 2, 3, 5, 7
VALUE, TAG, SIMPLE_VALUE, STATUS = 1, 1, 2, 1
STARTED = 1


class Events:
    """A new file in `folder`. TensorBoard forgets what earlier files have from `first_step` on.

    Events are buffered in memory until `flush`.
    """

    def __init__(self, folder: Path, first_step: int) -> None:
        folder.mkdir(exist_ok=True)
        self._file = folder / f"events.out.tfevents.{time.time():.0f}.{os.getpid()}"
        self._buffer = bytearray()
        self._append(0, _nested(FILE_VERSION, b"brain.Event:2"))
        self._append(first_step, _nested(SESSION_LOG, _whole(STATUS, STARTED)))

    def add(self, step: int, scalars: dict[str, float]) -> None:
        values = (
            _nested(TAG, tag.encode()) + struct.pack("<Bf", SIMPLE_VALUE << 3 | 5, x) for tag, x in scalars.items()
        )
        self._append(step, _nested(SUMMARY, b"".join(_nested(VALUE, value) for value in values)))

    def flush(self) -> None:
        """Appends the buffered events to the file."""
        content, self._buffer = self._buffer, bytearray()
        if content:
            with self._file.open("ab") as stream:
                stream.write(content)

    def _append(self, step: int, content: bytes) -> None:
        event = struct.pack("<Bd", WALL_TIME << 3 | 1, time.time()) + _whole(STEP, step) + content
        self._buffer += _checked(struct.pack("<Q", len(event))) + _checked(event)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _whole(field: int, number: int) -> bytes:
    return _varint(field << 3) + _varint(number)


def _nested(field: int, content: bytes) -> bytes:
    return _varint(field << 3 | 2) + _varint(len(content)) + content


def _checked(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return content + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)
