"""Going on from an earlier run with newer data. That run is only read."""

from ml_collections import ConfigDict

from gainjax.config import flat_items
from gainjax.data.recipe import Recipe
from gainjax.errors import UserError
from gainjax.models.base import Start
from gainjax.run import Run
from gainjax.training.network import Network
from gainjax.training.starting import continued

INHERITED = ("counted", "odds", "crosses", "gates", "initial_scale")  # whatever the config says
PRUNED_ALREADY = {"prune_from": 0, "prune_steps": 1, "prune_pace": 0.0, "prune_every": 0}
VALIDATIONS_PER_EPOCH = 4  # trained weights may be at their best within the first
FREE = ("l2", "dropout", "second_dropout", "prune_", "crosses_from", "most_crosses", "embeddings_from", "freeze")


def inherit(config: ConfigDict) -> Run:
    """Give `config` what the earlier run settled, and return that run."""
    earlier = Run(config.train.warm_start)
    if not earlier.is_finished:
        raise UserError(f"train.warm_start: {earlier.folder} is not finished")
    for key in ("data.fields", "data.history.fields"):
        if config[key] != earlier.config[key]:
            raise UserError(f"a warm start needs the {key} of {earlier.folder}; use its config, with a new data.path")
    config.model.update({key: earlier.config.model[key] for key in INHERITED} | PRUNED_ALREADY, crosses_from="")
    config.data.encoder_version = earlier.config.data.encoder_version  # so that every value keeps its id
    # Another method would hold out rows that the earlier run trained on. A user's own method or request still applies.
    if config.data.split_method == Recipe.split_method and not config.data.request:
        config.data.split_method = earlier.config.data.split_method
    if config.model.l2 is None:
        config.model.l2 = earlier.config.model.l2
    return earlier


def complete(config: ConfigDict, earlier: Run, training_rows: int) -> None:
    """Once the model has completed `config`, which must have left it the earlier one."""
    train = config.train
    train.validate_every = train.validate_every or training_rows // train.batch_size // VALIDATIONS_PER_EPOCH
    for key, value in flat_items(config.model):
        if not key.startswith(FREE) and value != (before := earlier.config.model[key]):
            raise UserError(
                f"a warm start keeps the model, and {earlier.folder} has model.{key}={before!r}, not {value!r}"
            )


def warm_starts(config: ConfigDict, network: Network) -> list[Start]:
    earlier = Run(config.train.warm_start)
    return continued(earlier.network, earlier.weights, network)
