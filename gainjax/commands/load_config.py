from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

import gainjax.config


def load_config(source: str | Path | ConfigDict, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Returns a checked copy of a config, a config file or a preset, with `overrides` such as `{"train.epochs": 3}`.

    It warns of an override that the chosen model does not read.
    """
    config = gainjax.config.load_config(source, overrides)
    if model_keys := [key for key in overrides or {} if key.startswith("model.") and key != "model.name"]:
        from gainjax.models.config_keys import warn_of_unused_overrides  # here, since it imports JAX

        warn_of_unused_overrides(model_keys, [config])
    return config
