"""Child processes whose output is timestamped and logged as it arrives."""

import contextlib
import os
import queue
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

ERROR_LINE_COUNT = 8


class OutputLine(NamedTuple):
    seconds: float  # since the process started
    text: str


class ChildProcess:
    """A running `python -m MODULE`, with stdout and stderr merged. Each wait is limited to `timeout` seconds."""

    def __init__(self, process: subprocess.Popen[str], name: str, log_path: Path, timeout: float) -> None:
        self.process, self.name, self.timeout = process, name, timeout
        self.lines: list[OutputLine] = []
        self._log_path, self._start_time = log_path, time.perf_counter()
        self._unread_lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    def wait_for_line(self, marker: str) -> str:
        """Returns the text after `marker` in the next output line that contains it."""
        deadline = time.monotonic() + self.timeout
        try:
            while (line := self._unread_lines.get(timeout=max(0, deadline - time.monotonic()))) is not None:
                if marker in line:
                    return line.partition(marker)[2]
        except queue.Empty:
            self.process.kill()
            raise self.create_error(f"did not print {marker!r} within timeout={self.timeout} s") from None
        self._unread_lines.put(None)  # so that later calls also see the end of the output
        raise self.create_error(f"exited with status {self.process.wait()} before it printed {marker!r}")

    def wait_for_exit(self, expected_status: int = 0) -> float:
        """Returns the seconds from start to exit. Raises if the exit status is not `expected_status`."""
        self._reader.join(self.timeout)
        if self._reader.is_alive():
            raise self.create_error(f"did not exit within timeout={self.timeout} s")
        if (status := self.process.wait()) != expected_status:
            raise self.create_error(f"exited with status {status}, expected {expected_status}")
        return time.perf_counter() - self._start_time

    def close_input(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()

    def create_error(self, problem: str) -> ChildProcessError:
        """Returns an exception that describes `problem` and quotes the last output lines."""
        last_lines = [line.text for line in self.lines[-ERROR_LINE_COUNT:]]
        return ChildProcessError("\n".join([f"{self.name} {problem}", *last_lines]))

    def _read_output(self) -> None:
        assert self.process.stdout
        # In append mode, several processes' lines can share one log file.
        with self.process.stdout as output, self._log_path.open("a", buffering=1, encoding="utf-8") as log_file:
            log_file.write(f"{0:8.3f} [{self.name}] $ {shlex.join(self.process.args)}\n")
            for text in output:
                line = OutputLine(time.perf_counter() - self._start_time, text.rstrip("\n"))
                self.lines.append(line)
                self._unread_lines.put(line.text)
                log_file.write(f"{line.seconds:8.3f} [{self.name}] {line.text}\n")
        self._unread_lines.put(None)


@contextlib.contextmanager
def start_module(
    name: str, arguments: Sequence[object], environment: Mapping[str, str], log_path: Path, timeout: float
) -> Iterator[ChildProcess]:
    """Starts `python -m ARGUMENTS`, and kills the process if it is still running when the context exits."""
    process = subprocess.Popen(
        [sys.executable, "-u", "-m", *map(str, arguments)],
        env={**os.environ, **environment},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    child = ChildProcess(process, name, log_path, timeout)
    try:
        yield child
    finally:
        process.kill()
        process.wait()
        child.close_input()
