"""Time the training step of one of DeepCTR-Torch's models. Prints one JSON line.

    python -m benchmarks.peer_step din|dien|deepfm|…

DIN and DIEN have the Taobao workload and the others Frappe's, with the sizes, the optimiser and the penalty of that
preset. The batches are on the device already.
"""

import argparse
import json
import statistics
import sys
import time
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F

import gainjax
from benchmarks import workloads

sys.modules["requests"] = mock.MagicMock()  # else importing it asks a server for its newest version
from deepctr_torch.inputs import SparseFeat, VarLenSparseFeat  # noqa: E402
from deepctr_torch.models import AFN, DCN, DIEN, DIN, PNN, WDL, DeepFM, xDeepFM  # noqa: E402

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SECONDS = 2


Built = tuple[torch.nn.Module, torch.optim.Optimizer, dict[str, np.ndarray], np.ndarray]


def tabular(name: str) -> Built:
    config = gainjax.load_config("frappe", {"model.name": name})
    own, sizes = config.model, workloads.ALL["frappe"].vocab
    ids, labels = workloads.tabular_rows(sizes, config.train.batch_size)
    features = [SparseFeat(f"f{field}", size, own.dim) for field, size in enumerate(sizes)]
    options = {"dnn_hidden_units": own.hidden, "dnn_dropout": own.dropout, "l2_reg_embedding": 1e-5, "device": DEVICE}
    deep = options | {"dnn_feature_columns": features, "linear_feature_columns": features, "dnn_use_bn": True}
    model = {
        "lr": lambda: WDL(features, [], dnn_hidden_units=(), device=DEVICE),
        "fm": lambda: DeepFM(**deep | {"dnn_hidden_units": ()}),
        "afn_plus": lambda: AFN(features, features, own.log_neurons, own.hidden, device=DEVICE),  # its first half only
        "dnn": lambda: WDL(**deep | {"linear_feature_columns": []}),
        "wide_deep": lambda: WDL(**deep),
        "deepfm": lambda: DeepFM(**deep),
        "ipnn": lambda: PNN(features, **options),
        "dcn": lambda: DCN(cross_num=own.cross_layers, **deep),
        "dcnv2": lambda: DCN(cross_num=own.cross_layers, cross_parameterization="matrix", **deep),
        "xdeepfm": lambda: xDeepFM(cin_layer_size=own.cross_maps, cin_split_half=False, **deep),
    }[name]()
    columns = {feature.name: ids[:, [field]] for field, feature in enumerate(features)}
    return model, torch.optim.Adam(model.parameters()), columns, labels


def with_histories(name: str) -> Built:
    work = workloads.TAOBAO
    ids, labels = workloads.tabular_rows(work.vocab, work.batch)
    features = [SparseFeat(f"f{field}", size, work.dim) for field, size in enumerate(work.vocab)]
    columns = {feature.name: ids[:, [field]] for field, feature in enumerate(features)}
    lengths = workloads.histories(work, work.batch)[1][:, None]
    for seed, prefix in enumerate(["hist_", "neg_hist_"][: 1 + (name == "dien")], 1):
        events = workloads.histories(work, work.batch, seed)[0]
        for behaviour, field in enumerate(work.behaviour_fields):
            member = SparseFeat(f"{prefix}f{field}", work.vocab[field], work.dim, embedding_name=f"f{field}")
            features.append(VarLenSparseFeat(member, work.history, length_name="length"))
            columns[member.name] = events[..., behaviour] * (np.arange(work.history) < lengths)
    options = {"dnn_hidden_units": work.hidden, "att_activation": "Dice", "l2_reg_embedding": 1e-5, "device": DEVICE}
    behaviours = [f"f{field}" for field in work.behaviour_fields]
    if name == "din":
        model = DIN(features, behaviours, **options)
    else:
        model = DIEN(features, behaviours, gru_type="AUGRU", use_negsampling=True, **options)
    return model, torch.optim.Adagrad(model.parameters(), 0.01), columns | {"length": lengths}, labels


def ms_per_step(name: str) -> float:
    model, optimiser, columns, labels = (with_histories if name in ("din", "dien") else tabular)(name)
    batch = torch.tensor(np.hstack([columns[column] for column in model.feature_index]), device=DEVICE).float()
    clicks, times = torch.tensor(labels, device=DEVICE), []
    while len(times) < 3 or sum(times[1:]) < SECONDS:
        start = time.perf_counter()
        optimiser.zero_grad()
        loss = F.binary_cross_entropy(model(batch)[:, 0], clicks) + model.get_regularization_loss() + model.aux_loss
        loss.backward()
        optimiser.step()
        loss.item()  # waits for a GPU
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[1:])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name")
    torch.set_flush_denormal(True)
    print(json.dumps({"ms_per_step": ms_per_step(parser.parse_args().name)}))
