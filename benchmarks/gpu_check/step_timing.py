"""Times gainjax's training step beside the PyTorch baseline."""

import contextlib
import importlib.util
import json
from typing import Any, NamedTuple

from benchmarks.gpu_check import step_worker
from benchmarks.gpu_check.context import CheckContext
from benchmarks.gpu_check.processes import ChildProcess

SECTION = "step"


class StepCase(NamedTuple):
    workload: str
    seed_count: int
    target_speedup: float  # per seed

    @property
    def name(self) -> str:
        return self.workload if self.seed_count == 1 else f"{self.workload} with {self.seed_count} seeds"


CASES = (
    StepCase("avazu", 1, 3.0),
    StepCase("criteo", 1, 2.0),
    StepCase("taobao", 1, 2.5),
    StepCase("frappe", 1, 2.0),
    StepCase("frappe", 5, 4.0),
)
TOY_CASES = CASES[-1:]


class StepTiming:
    """`compile_steps` compiles every step in its own process, and `time_steps` times the processes one at a time."""

    def __init__(self, context: CheckContext, exit_stack: contextlib.ExitStack) -> None:
        self._context, self._exit_stack = context, exit_stack
        self._cases = TOY_CASES if context.is_toy else CASES
        self._gainjax_workers: dict[StepCase, ChildProcess] = {}
        self._torch_workers: dict[str, ChildProcess] = {}

    def compile_steps(self) -> None:
        if importlib.util.find_spec("torch"):
            for workload in dict.fromkeys(case.workload for case in self._cases):
                self._torch_workers[workload] = self._start_worker(f"PyTorch {workload}", "torch", workload)
        for case in self._cases:
            options = case.workload, "--seeds", case.seed_count
            self._gainjax_workers[case] = self._start_worker(f"gainjax {case.name}", "gainjax", *options)
        for worker in (*self._gainjax_workers.values(), *self._torch_workers.values()):
            with contextlib.suppress(ChildProcessError):  # `time_steps` records the failure
                worker.wait_for_line(step_worker.READY_MARKER)

    def time_steps(self) -> None:
        recorder, baselines = self._context.recorder, {}
        for workload, worker in self._torch_workers.items():
            with recorder.record_exceptions(SECTION, worker.name):
                baselines[workload] = _measure_step(worker)
                worker.wait_for_exit()
        for case, worker in self._gainjax_workers.items():
            with recorder.record_exceptions(SECTION, case.name):
                self._record_comparison(case, _measure_step(worker), baselines.get(case.workload))
                if candidates := json.loads(worker.wait_for_line(step_worker.CANDIDATE_MARKER)):
                    message = ", ".join(f"{name} {ms:.3f} ms" for name, ms in candidates.items())
                    recorder.record_result(
                        SECTION, f"{case.name}, compiler options", "measured", message, ms=candidates
                    )
                worker.wait_for_exit()

    def _start_worker(self, name: str, *arguments: object) -> ChildProcess:
        # By default each PyTorch process starts one compilation worker per core.
        environment = self._context.get_cache_environment(name.replace(" ", "-"))
        environment["TORCHINDUCTOR_COMPILE_THREADS"] = "4"
        arguments += ("--toy",) * self._context.is_toy
        worker = self._context.start_module(name, step_worker.__name__, *arguments, environment=environment)
        return self._exit_stack.enter_context(worker)

    def _record_comparison(self, case: StepCase, result: dict[str, Any], baseline: dict[str, Any] | None) -> None:
        recorder, message = self._context.recorder, f"{result['ms_per_step']:.3f} ms"
        details = {"gainjax": result, "torch": baseline, "target_speedup": case.target_speedup}
        if baseline is None or (self._context.has_gpu and baseline["device"] != "cuda"):
            reason = "PyTorch is not installed" if not self._torch_workers else "PyTorch did not run on the GPU"
            recorder.record_result(SECTION, case.name, "not run", f"{message}; no comparison: {reason}", **details)
            return
        speedup = case.seed_count * baseline["ms_per_step"] / result["ms_per_step"]
        message += f", PyTorch {baseline['ms_per_step']:.3f} ms per seed: {speedup:.2f}x"
        message += f" (target {case.target_speedup:g}x)"
        status = self._context.get_timing_status(speedup >= case.target_speedup)
        recorder.record_result(SECTION, case.name, status, message, speedup=speedup, **details)


def _measure_step(worker: ChildProcess) -> dict[str, Any]:
    worker.close_input()
    return json.loads(worker.wait_for_line(step_worker.RESULT_MARKER))
