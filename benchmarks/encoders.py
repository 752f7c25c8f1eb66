"""The training step of each encoder on the Taobao workload, and for DIN and DIEN that of DeepCTR-Torch beside it.

python -m benchmarks.encoders [din dien …] [--block-steps 1]
"""

import argparse

from benchmarks.common import in_child, machine
from gainjax.encoders import ENCODERS
from gainjax.training.deal import BLOCK_STEPS

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(ENCODERS))
    parser.add_argument("--block-steps", type=int, default=BLOCK_STEPS, help="fewer take less time, and more a step")
    args = parser.parse_args()
    print(machine("jax", "torch", "deepctr-torch"))
    print("| Encoder | Device | gainjax, ms | DeepCTR-Torch, ms | Ratio |")
    for name in args.names:
        ours = in_child(
            "benchmarks.jax_step", "taobao", f"--config.model.name={name}", "--block-steps", args.block_steps
        )
        theirs = in_child("benchmarks.peer_step", name)["ms_per_step"] if name in ("din", "dien") else None
        beside = f"{theirs:.4g} | {theirs / ours['ms_per_step']:.1f}" if theirs else "|"
        print(f"| {name} | {ours['device']} | {ours['ms_per_step']:.4g} | {beside} |", flush=True)
