"""Criteo: a week of display ads, 13 counts and 26 categories, with the GAIN paper's preprocessing and settings.

    gainjax --config criteo --config.data.path=train.txt    # Kaggle's file, split 8:1:1 at random
    gainjax --config criteo --config.data.path=Criteo_x4/   # the BARS splits
    gainjax --config criteo --config.data.path=Criteo_x1/   # those with scaled counts, which stay numbers

Epochs of 7,344 steps: about 50 minutes each on two cores, going by the step benchmark. The paper reports a test
AUC of about 0.814; gainjax has not been run on the whole data set.
"""

import re
from pathlib import Path

import pyarrow as pa

from gainjax import default_config
from gainjax.data.fields import Categorical, LogSquared, Scaled

COUNTS = tuple(f"I{number}" for number in range(1, 14))
CATEGORIES = tuple(f"C{number}" for number in range(1, 27))
# From the configuration released with GAIN, and for the models that it lacks from BARS or their authors.
BASELINES = {
    "lr": {"l2": 1e-7},
    "fm": {},
    "dnn": {},
    "wide_deep": {},
    "ipnn": {"hidden": (1000,) * 2},
    "deepfm": {},
    "dcn": {"cross_layers": 4},
    "dcnv2": {"cross_layers": 3, "batch_norm": True, "dropout": 0.1},
    "xdeepfm": {"cross_maps": (64, 64, 64), "l2": 1e-4},
    "afn_plus": {"log_neurons": 1200, "hidden": (1000,) * 4, "batch_norm": True}
    | {"second_hidden": (1000,) * 5, "second_dropout": 0.0},
    "finalmlp": {"gate_hidden": (), "chunks": 50}
    | {"second_hidden": (500,), "second_dropout": 0.1, "second_batch_norm": False},
    "qnn": {"cross_layers": 4, "terms": 5, "dropout": 0.1},
}


def has_scaled_counts(path):
    """Returns whether the CSV training file at `path` opens with fractions, which `LogSquared` would floor to 0."""
    for file in [path] if path.is_file() else sorted(path.glob("train*.csv*")):
        with pa.input_stream(file) as stream:
            if re.search(rb",0\.\d*[1-9]", stream.read(1 << 16)):
                return True
    return False


def get_config(model="gain", path=""):
    is_scaled = path and has_scaled_counts(Path(path).expanduser())
    config = default_config()
    config.data.sample = "criteo"
    config.data.split_method = "shuffled"  # as published
    config.data.columns = ("label", *COUNTS, *CATEGORIES)
    config.data.fields = (
        *(Scaled(name) if is_scaled else LogSquared(name, min_count=10, fill=0) for name in COUNTS),
        *(Categorical(name, min_count=10, blank_is_unknown=True) for name in CATEGORIES),
    )
    config.model.dim = 16
    config.model.hidden = (1248, 624, 624)
    config.model.dropout = 0.2
    config.model.l2 = 1e-5
    config.model.orders = ((6, 4), (7, 26), (8, 6), (9, 4))
    config.model.threshold = 0.0331
    config.model.hybrid_order = 9
    config.train.rate = 1e-3
    config.train.batch_size = 5_000
    config.train.memory_gb = 8.0  # so that all training rows are shuffled together, on the device
    config.train.min_gain = 1e-6
    if model in BASELINES:
        config.model.update({"hidden": (1000,) * 5, "batch_norm": False} | BASELINES[model])
        config.train.batch_size = 10_000 if model in ("lr", "fm", "dnn", "dcnv2", "finalmlp", "qnn") else 5_000
    return config
