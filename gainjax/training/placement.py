"""What depends on the kind of device: how functions are compiled, in which precision, and in pieces of what size."""

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from gainjax.accelerator import list_cuda_plugins

ATOMICS_OPTION = "-nvptx-allow-ftz-atomics"
BACKEND_OPTIONS_FLAG = "--xla_backend_extra_options="


def enable_native_atomics() -> None:
    """Makes CUDA's float32 scatter-add an atomic add, which before jax 0.11.2 is a compare-and-swap loop.

    That loop is hundreds of times slower on repeated ids. XLA reads the option only from `XLA_FLAGS`, when its backend
    starts, so this module sets it on import.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if jax.__version_info__ >= (0, 11, 2) or not list_cuda_plugins() or ATOMICS_OPTION in flags:
        return
    if BACKEND_OPTIONS_FLAG in flags:
        os.environ["XLA_FLAGS"] = flags.replace(BACKEND_OPTIONS_FLAG, f"{BACKEND_OPTIONS_FLAG}{ATOMICS_OPTION},")
    else:
        os.environ["XLA_FLAGS"] = f"{flags} {BACKEND_OPTIONS_FLAG}{ATOMICS_OPTION}".strip()


enable_native_atomics()


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def table_tile() -> int | None:
    """Elements of a table that stay in the cache, with their moments, through a block's updates.

    XLA splits so many between cores. With a power of two the arrays evict each other, which takes three times as long.
    """
    return 250_000 if on_cpu() else None


def scoring_rows(history_slots: int) -> int:
    """Rows to score at once: on a CPU, as stay in its cache. Self-attention takes memory by the square of the slots."""
    rows = 512 if on_cpu() else 8192 if history_slots else 32768
    return max(1, int(rows / max(1, history_slots / 50) ** 2))


def seeds_at_once(table_numbers: int, batch_size: int) -> int:
    """A small model leaves a GPU waiting on launches, and so more seeds cost it little. A CPU gains nothing."""
    return 8 if not on_cpu() and jax.device_count() == 1 and table_numbers <= 10_000_000 and batch_size <= 4096 else 1


def device_name() -> str:
    kind = "CPU" if on_cpu() else jax.devices()[0].device_kind
    return f"{jax.device_count()} × {kind}" if jax.device_count() > 1 else f"one {kind}"


def product_dtype(precision: str) -> DTypeLike | None:
    """bfloat16 where it is asked for or the hardware has it, and else None, for the type of the weights."""
    if precision == "auto":
        precision = "bfloat16" if _has_fast_bfloat16() else "float32"
    return jnp.bfloat16 if precision == "bfloat16" else None


def _has_fast_bfloat16() -> bool:
    if jax.default_backend() == "gpu":  # older NVIDIA GPUs widen bfloat16 to float32 for each product
        return not re.fullmatch(r"[0-7]\.\d+", str(getattr(jax.devices()[0], "compute_capability", "")))
    if not on_cpu():
        return True
    cpu_info = Path("/proc/cpuinfo")
    # Before 0.12, XLA's bfloat16 products on a CPU were slower than those in float32.
    return cpu_info.exists() and "avx512_bf16" in cpu_info.read_text() and jax.__version_info__ >= (0, 12)


def compiled(function: Callable[..., Any], dtype: DTypeLike | None = None, donate: bool = False) -> Any:
    """`function` for the default device, where it multiplies in `dtype`. It may reuse a donated first argument."""
    options: dict[str, str | int] = {}
    if jax.default_backend() == "gpu":
        options["xla_gpu_enable_triton_gemm"] = False  # cuBLAS is faster at these shapes
    elif on_cpu() and dtype is None:  # YNNPACK has the faster sums, but Eigen the faster float32 products
        options["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_REDUCE"
    return jax.jit(function, donate_argnums=(0,) if donate else (), compiler_options=_known(options))


def compiled_for_one_call(function: Callable[..., Any], result: Any) -> Any:
    """With less optimisation, which on a CPU halves the time to compile. It makes each array where `result` has it."""
    options = _known({"xla_backend_optimization_level": 1} if on_cpu() else {})
    return jax.jit(function, out_shardings=jax.tree.map(lambda leaf: leaf.sharding, result), compiler_options=options)


def _known(options: dict[str, str | int]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if _is_known(name, value)}


@functools.cache
def _is_known(option: str, value: Any) -> bool:
    """XLA's options come and go, and these only bear on speed."""
    try:
        jax.jit(lambda: 0).lower().compile({option: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True
