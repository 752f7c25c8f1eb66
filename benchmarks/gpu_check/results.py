"""The results of the checks, written to `results.jsonl` and `summary.txt` as they arrive."""

import collections
import contextlib
import json
import textwrap
import threading
import time
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from gainjax import storage

# A correctness check is passed or failed. A timing is met or missed, or only measured if it has no target.
Status = Literal["passed", "failed", "met", "missed", "measured", "not run"]


class ResultRecorder:
    """Thread-safe. Both files are complete after each result, so an interrupted run keeps its results."""

    def __init__(self, output_directory: Path, heading: str) -> None:
        self._output_directory, self._heading = output_directory, heading
        self._results: list[dict[str, Any]] = []
        self._lock, self._start_time = threading.Lock(), time.perf_counter()

    @property
    def has_failures(self) -> bool:
        return any(result["status"] == "failed" for result in self._results)

    def record_result(self, section: str, name: str, status: Status, message: str, **details: Any) -> None:
        result = {"section": section, "name": name, "status": status, "message": message, **details}
        with self._lock:
            self._results.append(result | {"elapsed_seconds": round(time.perf_counter() - self._start_time, 1)})
            with (self._output_directory / "results.jsonl").open("a", encoding="utf-8") as results_file:
                results_file.write(json.dumps(self._results[-1]) + "\n")
            lines = map(_format_result, sorted(self._results, key=lambda result: result["section"]))
            summary = "\n".join([self._heading, "", *lines, "", self.format_totals(), ""])
            storage.write_text(self._output_directory / "summary.txt", summary)
            print(_format_result(result), flush=True)

    def record_errors(self, section: str, name: str, errors: Mapping[str, float], limits: Mapping[str, float]) -> None:
        """Records a check that passes if each of `errors` is at most its entry in `limits`. NaN fails."""
        status: Status = "passed" if all(errors[key] <= limit for key, limit in limits.items()) else "failed"
        message = ", ".join(f"{key} {errors[key]:.1e} (limit {limit:g})" for key, limit in limits.items())
        self.record_result(section, name, status, f"errors: {message}", errors=errors, limits=limits)

    @contextlib.contextmanager
    def record_exceptions(self, section: str, name: str) -> Iterator[None]:
        """Records an exception as a failed check and suppresses it, so that the other checks continue."""
        try:
            yield
        except Exception as error:
            message = f"{type(error).__name__}: {error}"
            self.record_result(section, name, "failed", message, traceback=traceback.format_exc())

    def format_totals(self) -> str:
        counts = collections.Counter(result["status"] for result in self._results)
        totals = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
        return f"{totals} in {time.perf_counter() - self._start_time:.0f} s"


def _format_result(result: Mapping[str, Any]) -> str:
    message = textwrap.indent(result["message"], " " * 10).lstrip()
    return f"{result['status'].upper():<10}{result['section']}, {result['name']}: {message}"
