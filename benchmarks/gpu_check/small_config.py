"""The config of the small model that the resume, checkpoint and serve sections train."""

from ml_collections import ConfigDict

from gainjax import default_config
from gainjax.data.fields import Categorical, MultiValued, Scaled


def get_config() -> ConfigDict:
    config = default_config()
    config.data.label = "click"
    config.data.fields = (*map(Categorical, ("site", "ad", "device")), Scaled("price"), MultiValued("tags", limit=2))
    config.model.dim = 8
    config.model.hidden = (16,)
    config.model.dropout = 0.1
    config.model.l2 = 1e-3
    config.model.orders = ((2, 4), (3, 4))
    config.train.batch_size = 256
    config.train.rate = 0.01
    config.train.stall_steps = 10**9  # no early stopping, so every run has the same number of steps
    return config
