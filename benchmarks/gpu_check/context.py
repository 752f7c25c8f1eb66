"""The settings, directories and process environment that all sections share."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.gpu_check.processes import ChildProcess, start_module
from benchmarks.gpu_check.results import ResultRecorder, Status

CPU_ENVIRONMENT = {"JAX_PLATFORMS": "cpu"}


@dataclass(frozen=True)
class CheckContext:
    """One invocation of the check.

    Attributes:
      has_gpu: If false, the device under test is the CPU.
      is_toy: Whether the sections use their small sizes.
      timeout: Seconds that each wait for a child process may take.
      frappe_directory: The real Frappe data, or None for the preset's generated sample.
    """

    recorder: ResultRecorder
    output_directory: Path
    temp_directory: Path
    has_gpu: bool
    is_toy: bool
    timeout: float
    frappe_directory: Path | None

    def start_module(
        self, name: str, *arguments: object, environment: Mapping[str, str] = {}, log_name: str = "processes.log"
    ) -> AbstractContextManager[ChildProcess]:
        """Starts `python -m ARGUMENTS` on the device under test, unless `environment` selects another."""
        default_environment = self.get_cache_environment("shared") | {
            # With an explicit platform, JAX raises if CUDA fails to initialize instead of using the CPU.
            "JAX_PLATFORMS": "cuda,cpu" if self.has_gpu else "cpu",
            "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        log_path = self.output_directory / log_name
        return start_module(name, arguments, {**default_environment, **environment}, log_path, self.timeout)

    def run_module(self, name: str, *arguments: object, environment: Mapping[str, str] = {}) -> ChildProcess:
        """Runs `python -m ARGUMENTS` to completion. Raises if its exit status is not 0."""
        with self.start_module(name, *arguments, environment=environment) as child:
            child.wait_for_exit()
        return child

    def get_cache_environment(self, cache_name: str) -> dict[str, str]:
        """Returns the variables that select the caches named `cache_name`, which are empty on first use."""
        cache_directory = self.temp_directory / "caches" / cache_name
        return {
            "GAINJAX_CACHE": str(cache_directory),
            "JAX_COMPILATION_CACHE_DIR": str(cache_directory / "compiled"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            "CUDA_CACHE_PATH": str(cache_directory / "cuda"),
        }

    def get_timing_status(self, is_target_met: bool) -> Status:
        """Returns the status of a timing. The targets do not apply at toy size."""
        if self.is_toy:
            return "measured"
        return "met" if is_target_met else "missed"
