"""Which keys of the `model` section a config's model reads, to warn of an override that has no effect."""

import logging
from collections.abc import Iterable, Sequence

from ml_collections import ConfigDict

from gainjax.encoders import ENCODERS
from gainjax.models import MODELS

COMMON_KEYS = (
    *("name", "initial_scale", "l2", "l2_factor", "embeddings_from", "freeze_embeddings"),
    *("crosses", "crosses_from", "most_crosses", "counted", "odds"),
)
HISTORY_KEYS = (
    *("event_form", "recency", "attention", "attention_hidden", "pair_spread"),
    *("sparsity", "prune_from", "prune_steps", "prune_pace", "prune_every"),
)

log = logging.getLogger(__name__)


def list_used_keys(config: ConfigDict) -> set[str]:
    """Returns the keys of `config.model` that training reads. For a model that declares none, those are all."""
    model_config, used_keys = config.model, set(COMMON_KEYS)
    selects_crosses = model_config.counted and not (model_config.crosses or model_config.crosses_from)
    for name in {model_config.name, "gain"} if selects_crosses else {model_config.name}:
        if name not in MODELS or (declared_keys := MODELS[name].config_keys) is None:
            return set(model_config.keys())
        used_keys.update(declared_keys)
        if config.data.history.fields:
            used_keys.update(HISTORY_KEYS if name in ENCODERS else (*HISTORY_KEYS, "encoder"))
    return used_keys


def warn_of_unused_overrides(override_keys: Iterable[str], configs: Sequence[ConfigDict]) -> None:
    """Logs a warning for each of `override_keys`, such as `model.dim`, that the model of none of `configs` reads."""
    used_keys = {f"model.{key}" for config in configs for key in list_used_keys(config)}
    model_names = ", ".join(dict.fromkeys(config.model.name for config in configs))
    for key in override_keys:
        if key.startswith("model.") and key not in used_keys:
            condition = " without data.history.fields" if key.removeprefix("model.") in HISTORY_KEYS else ""
            log.warning("%s has no effect: model.name=%s does not read it%s.", key, model_names, condition)
