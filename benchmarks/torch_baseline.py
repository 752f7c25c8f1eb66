"""The speed baseline: GAIN and AutoAttention as a PyTorch expert would tune them.

One fused table, batches already on the device, bf16 autocast, torch.compile, the fused optimiser,
and on a GPU the whole step replayed as a CUDA graph. On a CPU --eager or --float32 can be faster:
the baseline is the best of the four. Prints one JSON line per workload.

    python -m benchmarks.torch_baseline avazu criteo frappe taobao [--eager] [--float32]
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks import workloads
from benchmarks.common import peak_host_gb

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCHES = 32


def table(vocab: tuple[int, ...], dim: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(sum(vocab), dim) * 0.1)


def lookup(rows: Tensor, ids: Tensor) -> Tensor:
    return F.embedding(ids, rows)


class Gain(nn.Module):
    def __init__(self, work: workloads.Tabular) -> None:
        super().__init__()
        fields, units = len(work.vocab), len(work.unit_orders)
        self.table = table(work.vocab, work.dim)
        self.gates = nn.Parameter(torch.rand(units, fields))
        self.slots = int(work.unit_orders.max())
        self.register_buffer("used", torch.arange(self.slots) < torch.tensor(work.unit_orders)[:, None])
        self.cross = nn.Sequential(nn.BatchNorm1d(units * work.dim), nn.Linear(units * work.dim, 1))
        layers: list[nn.Module] = []
        width = fields * work.dim
        for size in work.hidden:
            layers += [nn.Linear(width, size), nn.BatchNorm1d(size), nn.ReLU(), nn.Dropout(work.dropout)]
            width = size
        self.deep = nn.Sequential(*layers, nn.Linear(width, 1))
        self.head = nn.Linear(2, 1)

    def forward(self, ids: Tensor) -> Tensor:
        x = lookup(self.table, ids)
        gumbel = -torch.log(-torch.log(torch.rand_like(self.gates).clamp_min(1e-20)))
        soft, field = torch.softmax(self.gates + 0.1 * gumbel, -1).topk(self.slots)
        gate = 1 + soft - soft.detach()
        product = torch.ones((), device=ids.device)
        for slot in range(self.slots):
            factor = x.index_select(1, field[:, slot]) * gate[:, slot, None]
            product = product * torch.where(self.used[:, slot, None], factor, 1.0)
        return self.head(torch.cat([self.cross(product.flatten(1)), self.deep(x.flatten(1))], -1))[:, 0]


class AutoAttention(nn.Module):
    def __init__(self, work: workloads.Sequential) -> None:
        super().__init__()
        fields, behaviours = len(work.vocab), len(work.behaviour_fields)
        self.table = table(work.vocab, work.dim)
        self.pairs = nn.Parameter(torch.randn(behaviours, fields) * 0.05)
        self.bias = nn.Parameter(torch.zeros(()))
        layers: list[nn.Module] = []
        width = (fields + behaviours) * work.dim
        for size in work.hidden:
            layers += [nn.Linear(width, size), nn.PReLU(size)]
            width = size
        self.deep = nn.Sequential(*layers, nn.Linear(width, 1))

    def forward(self, ids: Tensor, history: Tensor, length: Tensor) -> Tensor:
        x, past = lookup(self.table, ids), lookup(self.table, history).flatten(2)
        query = (self.pairs[None, :, :, None] * x[:, None]).sum(2).flatten(1)
        weight = torch.sigmoid((past * query[:, None]).sum(-1) + self.bias)
        weight = weight * (torch.arange(past.shape[1], device=ids.device) < length[:, None])
        return self.deep(torch.cat([x.flatten(1), (weight[..., None] * past).sum(1)], -1))[:, 0]


def build(name: str) -> tuple[nn.Module, torch.optim.Optimizer, list[np.ndarray], int]:
    work = workloads.ALL[name]
    ids, labels = workloads.tabular_rows(work.vocab, BATCHES * work.batch)
    start = workloads.offsets(work.vocab)
    if isinstance(work, workloads.Sequential):
        model: nn.Module = AutoAttention(work).to(DEVICE)
        history, length = workloads.histories(work, len(ids))
        history = history + start[list(work.behaviour_fields)]
        return model, torch.optim.Adagrad(model.parameters(), 0.01), [ids + start, history, length, labels], work.batch
    model = Gain(work).to(DEVICE)
    dense = [p for n, p in model.named_parameters() if n != "table"]
    groups = [{"params": [model.table], "weight_decay": work.l2}, {"params": dense}]
    adam = torch.optim.Adam(groups, 1e-3, fused=True, capturable=DEVICE == "cuda")
    return model, adam, [ids + start, labels], work.batch


def as_cuda_graph(step: Callable[[], None]) -> Callable[[], None]:
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def build_timer(name: str, eager: bool, float32: bool) -> Callable[[], float]:
    """Builds the step of workload `name`, and returns a function that measures it in milliseconds.

    A CUDA graph is compiled and captured here. In the other modes the first, discarded round of a measurement compiles.
    """
    model, optimiser, columns, batch = build(name)
    data = [torch.from_numpy(c).to(DEVICE).split(batch) for c in columns]
    inputs = [column[0].clone() for column in data]

    def loss(*row: Tensor) -> Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=not float32):
            return F.binary_cross_entropy_with_logits(model(*row[:-1]).float(), row[-1])

    loss_fn = loss if eager else torch.compile(loss, dynamic=False)
    is_adam = isinstance(optimiser, torch.optim.Adam)
    if not (eager or is_adam):
        sums = [torch.full_like(p, 0.1) for p in model.parameters()]

        @torch.compile
        @torch.no_grad()
        def adagrad() -> None:
            for p, s in zip(model.parameters(), sums, strict=True):
                s.addcmul_(p.grad, p.grad)
                p.addcdiv_(p.grad, s.sqrt(), value=-0.01)

    update = optimiser.step if eager or is_adam else adagrad

    def step() -> None:
        optimiser.zero_grad()
        loss_fn(*inputs).backward()
        update()

    replay_graph = as_cuda_graph(step) if DEVICE == "cuda" and not eager else None
    steps = BATCHES if DEVICE == "cuda" else 4

    def measure_milliseconds() -> float:
        # The reference to `step` also keeps alive the parameters and optimizer state that the graph writes to.
        run, times = replay_graph or step, []
        for _ in range(6):
            begin = time.perf_counter()
            for i in range(steps):
                for target, column in zip(inputs, data, strict=True):
                    target.copy_(column[i])
                run()
            if DEVICE == "cuda":
                torch.cuda.synchronize()
            times.append((time.perf_counter() - begin) / steps * 1e3)
        return statistics.median(times[1:])

    return measure_milliseconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=workloads.ALL)
    parser.add_argument("--eager", action="store_true", help="no torch.compile, no CUDA graph")
    parser.add_argument("--float32", action="store_true", help="no bf16 autocast")
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    for name in args.names:
        ms = build_timer(name, args.eager, args.float32)()
        mode = {"device": DEVICE, "eager": args.eager, "float32": args.float32}
        peak = torch.cuda.max_memory_allocated() / 1e9 if DEVICE == "cuda" else peak_host_gb()
        print(json.dumps({"workload": name, **mode, "ms_per_step": round(ms, 3), "peak_gb": peak}), flush=True)
