"""Avazu: ten days of mobile ads, 24 fields, with the GAIN paper's preprocessing and settings.

    gainjax --config avazu --config.data.path=train.gz      # Kaggle's file, split 8:1:1 at random
    gainjax --config avazu --config.data.path=Avazu_x4/     # the BARS splits

One epoch of 3,248 steps: about 20 minutes on two cores, going by the step benchmark. The paper reports a test
AUC of about 0.795; gainjax has not been run on the whole data set.
"""

from gainjax import default_config
from gainjax.data.fields import Calendar, Categorical

CATEGORIES = (
    *("C1", "banner_pos", "site_id", "site_domain", "site_category", "app_id", "app_domain", "app_category"),
    *("device_id", "device_ip", "device_model", "device_type", "device_conn_type"),
    *(f"C{number}" for number in range(14, 22)),
)
# From the configuration released with GAIN, and for the models that it lacks from the BARS benchmark.
BASELINES = {
    "lr": {"l2": 1e-8},
    "fm": {"l2": 1e-6},
    "dnn": {"hidden": (1000,) * 4},
    "wide_deep": {"hidden": (2000,) * 4, "dropout": 0.1, "l2": 1e-9},
    "ipnn": {"hidden": (1000,) * 3, "l2": 1e-9},
    "deepfm": {"hidden": (2000,) * 4, "l2": 0.0},
    "dcn": {"hidden": (2000,) * 3, "cross_layers": 3},
    "dcnv2": {"hidden": (2000,) * 4, "cross_layers": 4, "l2": 1e-9},
    "xdeepfm": {"hidden": (500,) * 3, "cross_maps": (276,), "l2": 0.0},
    "afn_plus": {"log_neurons": 1200, "hidden": (1000,) * 2, "batch_norm": True}
    | {"second_hidden": (1000,) * 2, "second_dropout": 0.0},
    "finalmlp": {"hidden": (2000,) * 3, "batch_norm": True, "gate_hidden": (), "chunks": 20, "l2": 1e-9}
    | {"second_hidden": (500,), "second_dropout": 0.0, "second_batch_norm": False},
}


def get_config(model="gain"):
    config = default_config()
    config.data.sample = "avazu"
    config.data.split_method = "shuffled"  # as published
    config.data.label = "click"
    config.data.fields = (
        *(Calendar(part, column="hour", part=part, format="%y%m%d%H") for part in ("hour", "weekday", "weekend")),
        *(Categorical(name, min_count=2) for name in CATEGORIES),
    )
    config.model.dim = 16
    config.model.hidden = (768, 384, 384)
    config.model.dropout = 0.0
    config.model.l2 = 1e-8
    config.model.orders = ((5, 10), (6, 10), (8, 10), (10, 10))
    config.model.threshold = 0.0472
    config.model.hybrid_order = 9
    config.train.rate = 1e-3
    config.train.batch_size = 10_000
    config.train.epochs = 1
    config.train.average_steps = 200
    config.train.memory_gb = 8.0  # so that all training rows are shuffled together, on the device
    if model in BASELINES:
        config.model.update({"batch_norm": False} | BASELINES[model])
        config.train.batch_size = 5_000 if model == "xdeepfm" else 10_000
        config.train.epochs = 100 if model in ("lr", "fm", "deepfm") else 1
        config.train.min_gain = 1e-6
    return config
