"""Frappe: app usage in context, 10 fields (Baltrunas et al., 2015), with the GAIN paper's model sizes.

    gainjax --config frappe --config.data.path=Frappe_x1/

The folder holds train, valid and test files: the CSV files of BARS, or the libsvm files of the AFN paper.
Under half a minute on two cores, for a test AUC of about 0.986.
"""

from gainjax import default_config
from gainjax.data.fields import Categorical

FIELDS = ("user", "item", "daytime", "weekday", "isweekend", "homework", "cost", "weather", "country", "city")
# The settings of the BARS benchmark, and for QNN-α its authors', as far as they differ from these.
BARS = {"hidden": (400, 400, 400), "dropout": 0.2, "l2": 0.05}
BASELINES = {
    "lr": {"l2": 1e-5},
    "fm": {"l2": 5e-6},
    "dnn": {},
    "wide_deep": {"dropout": 0.6, "l2": 0.1},
    "ipnn": {"batch_norm": False, "dropout": 0.3},
    "deepfm": {},
    "dcn": {"cross_layers": 3},
    "dcnv2": {"cross_layers": 4, "dropout": 0.4},
    "xdeepfm": {"cross_maps": (64,), "l2": 0.1},
    "afn_plus": {"log_neurons": 1000, "hidden": (400,), "dropout": 0.4, "batch_norm": False, "l2": 1e-3}
    | {"second_hidden": (400, 400, 400), "second_dropout": 0.2, "second_batch_norm": False},
    "finalmlp": {"hidden": (400,), "dropout": 0.4, "second_hidden": (100,), "second_dropout": 0.4, "chunks": 5}
    | {"gate_hidden": (400,), "first_context": ("user",), "second_context": ("item",)},
    "qnn": {"dim": 16, "cross_layers": 2, "terms": 13, "dropout": 0.1, "l2": 0.1},
}


def get_config(model="gain", recipe="default"):
    config = default_config()
    config.data.sample = "frappe"
    config.data.split_method = "shuffled"  # as published
    config.data.columns = ("label", *FIELDS)
    config.data.fields = tuple(Categorical(name) for name in FIELDS)
    config.data.group = "user"
    config.model.hidden = (200, 100, 100)
    config.model.dropout = 0.0
    config.model.l2 = 0.01
    config.model.threshold = 0.0957
    config.model.hybrid_order = 9
    config.train.average_steps = 1000
    config.train.epochs = 15
    config.train.min_gain = 1e-6
    config.train.stall_steps = 0
    if model in BASELINES:
        config.model.update(BARS | BASELINES[model])
        config.train.update(batch_size=4096, rate=1e-3, epochs=100, monitor="auc", average_steps=0)
        config.train.patience = 3 if model == "ipnn" else 2
    elif recipe == "paper":
        config.model.l2 = 0.05
        config.train.rate = 1e-3
        config.train.epochs = 100
    return config
