"""The order of the sections: checks and compilation run concurrently, and then each timing runs alone."""

import contextlib
import functools
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor

from benchmarks.gpu_check import checkpoints, job_timing, models, serving, step_timing
from benchmarks.gpu_check.context import CheckContext
from benchmarks.gpu_check.small_runs import SmallRuns

SECTIONS = (
    *(models.SECTION, checkpoints.RESUME_SECTION, checkpoints.CPU_SECTION, serving.SECTION),
    *(step_timing.SECTION, job_timing.AVAZU_SECTION, job_timing.FRAPPE_SECTION),
)


def run_sections(context: CheckContext, selected_sections: Collection[str]) -> None:
    def run_section(section: str, function: Callable[[], None]) -> bool:
        """Calls `function` if `section` is selected, and returns whether it completed."""
        if section in selected_sections:
            with context.recorder.record_exceptions(section, "section"):
                function()
                return True
        return False

    with contextlib.ExitStack() as exit_stack:
        runs, step = SmallRuns(context), step_timing.StepTiming(context, exit_stack)
        concurrent_tasks = {
            job_timing.AVAZU_SECTION: functools.partial(job_timing.write_avazu_rows, context),
            step_timing.SECTION: step.compile_steps,
            models.SECTION: functools.partial(models.check_models, context),
            checkpoints.RESUME_SECTION: functools.partial(checkpoints.check_resume, runs),
            checkpoints.CPU_SECTION: functools.partial(checkpoints.check_cpu_checkpoint, runs),
            serving.SECTION: functools.partial(serving.check_serving, runs),
        }
        with ThreadPoolExecutor(len(concurrent_tasks)) as pool:
            futures = {section: pool.submit(run_section, section, task) for section, task in concurrent_tasks.items()}
        if futures[step_timing.SECTION].result():
            run_section(step_timing.SECTION, step.time_steps)
    if futures[job_timing.AVAZU_SECTION].result():
        run_section(job_timing.AVAZU_SECTION, functools.partial(job_timing.time_avazu_job, context))
    run_section(job_timing.FRAPPE_SECTION, functools.partial(job_timing.time_frappe_job, context))
