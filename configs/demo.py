"""The demo: Avazu's fields on the generated sample, with training settings for its 800,000 training rows.

    gainjax --config demo

The `avazu` preset is sized for 32 million rows. On the sample it takes 80 steps, too few for the gated units to learn.
Use that preset for the real data.
"""

from gainjax import default_config, load_config


def get_config():
    config = default_config()
    config.data = load_config("avazu").data
    config.model.l2 = 0.005
    config.train.epochs = 2
    return config
