"""The training step beside the PyTorch baseline, on whichever device is there.

    python -m benchmarks.step [avazu criteo frappe taobao] [--rounds N]

The baseline's time is that of its fastest mode: eager or compiled, in float32 or bfloat16.
"""

import argparse
import statistics
import sys
import timeit
from typing import Any

import torch

from benchmarks import workloads
from benchmarks.common import in_child, machine


def modes() -> list[tuple[str, ...]]:
    def seconds(dtype: torch.dtype) -> float:
        matrix = torch.ones(512, 512, dtype=dtype)
        return min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=5))

    float32 = [("--float32", "--eager"), ("--float32",)]
    if not torch.cuda.is_available() and (slowdown := seconds(torch.bfloat16) / seconds(torch.float32)) > 2:
        print(f"Leaving out bfloat16, whose products take {slowdown:.0f} times as long here.", file=sys.stderr)
        return float32
    return [*float32, ("--eager",), ()]


def median(results: list[dict[str, Any]], key: str) -> float:
    return statistics.median(result[key] for result in results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(workloads.ALL))
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side takes; the median counts")
    args = parser.parse_args()
    print(machine("jax", "torch"))
    print("| Workload | Device | gainjax, ms | PyTorch, ms | Its mode | Ratio | gainjax, GB | PyTorch, GB |")
    candidates = modes()
    for name in args.names:
        first = {mode: in_child("benchmarks.torch_baseline", name, *mode) for mode in candidates}
        mode = min(first, key=lambda mode: first[mode]["ms_per_step"])
        ours, theirs = [in_child("benchmarks.jax_step", name)], [first[mode]]
        for _ in range(args.rounds - 1):  # in turns, so that both meet the same load on the machine
            theirs.append(in_child("benchmarks.torch_baseline", name, *mode))
            ours.append(in_child("benchmarks.jax_step", name))
        our_ms, their_ms = median(ours, "ms_per_step"), median(theirs, "ms_per_step")
        print(
            f"| {name} | {ours[0]['device']} | {our_ms:.3g} | {their_ms:.3g} | {' '.join(mode) or 'default'} "
            f"| {their_ms / our_ms:.2f} | {median(ours, 'peak_gb'):.2f} | {median(theirs, 'peak_gb'):.2f} |",
            flush=True,
        )
