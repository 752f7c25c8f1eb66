"""Compiles one training step, waits until stdin is closed, and only then times it.

Several workers can therefore compile concurrently and be timed one at a time.
"""

import argparse
import contextlib
import functools
import json
import sys
from collections.abc import Callable, Mapping

READY_MARKER, RESULT_MARKER, CANDIDATE_MARKER = "step compiled", "step result: ", "candidate result: "
DEFAULT_NAME, CANDIDATE_SECONDS = "default", 0.3
# Compiler options to time beside the defaults of `gainjax.training.placement`.
CANDIDATE_OPTIONS: dict[str, dict[str, str | bool]] = {
    "concurrent kernels": {"xla_gpu_command_buffer_scheduling_mode": "CONCURRENT"},
    "loop in one graph": {
        "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,WHILE"
    },
    "Triton products": {"xla_gpu_enable_triton_gemm": True},
}

Measure = Callable[[], Mapping[str, float | str]]


def compile_gainjax_step(workload: str, overrides: dict[str, str], seed_count: int) -> dict[str, Measure]:
    """Returns a timer for the default block and, on a GPU, one for each of `CANDIDATE_OPTIONS`, by name."""
    import jax  # a worker imports only its own framework

    from benchmarks import jax_step
    from gainjax.training.devices import copy_arrays

    program, state, blocks = jax_step.build(workload, overrides, seed_count, jax_step.BLOCK_STEPS)
    executables = {DEFAULT_NAME: program.compiled}
    for name, options in CANDIDATE_OPTIONS.items() if jax.default_backend() == "gpu" else ():
        with contextlib.suppress(jax.errors.JaxRuntimeError):  # this XLA does not have the option
            executables[name] = program.lowered.compile(options)

    def measure_executable(name: str) -> Mapping[str, float | str]:
        program.compiled = executables[name]
        seconds = jax_step.SECONDS if name == DEFAULT_NAME else CANDIDATE_SECONDS
        return jax_step.measure_program(program, copy_arrays(state), blocks, seconds)

    return {name: functools.partial(measure_executable, name) for name in executables}


def compile_torch_step(workload: str, eager: bool) -> Measure:
    from benchmarks import torch_baseline

    measure_step = torch_baseline.build_timer(workload, eager, float32=eager)
    return lambda: {"ms_per_step": measure_step(), "device": torch_baseline.DEVICE}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=("gainjax", "torch"))
    parser.add_argument("workload")
    parser.add_argument("--seeds", type=int, default=1, help="that gainjax trains together")
    parser.add_argument("--toy", action="store_true", help="a linear model in gainjax, and PyTorch in eager mode")
    arguments = parser.parse_args()
    if arguments.framework == "gainjax":
        overrides = {"model.name": "lr"} if arguments.toy else {}
        timers = compile_gainjax_step(arguments.workload, overrides, arguments.seeds)
    else:
        timers = {DEFAULT_NAME: compile_torch_step(arguments.workload, eager=arguments.toy)}
    print(READY_MARKER)
    sys.stdin.read()
    print(RESULT_MARKER + json.dumps(timers.pop(DEFAULT_NAME)()))
    print(CANDIDATE_MARKER + json.dumps({name: measure()["ms_per_step"] for name, measure in timers.items()}))


if __name__ == "__main__":
    main()
