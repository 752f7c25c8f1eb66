import pytest
from ml_collections import FrozenConfigDict

import gainjax
from gainjax.encoders import ENCODERS
from gainjax.models import MODELS
from gainjax.models.config_keys import COMMON_KEYS, list_used_keys, warn_of_unused_overrides
from gainjax.training.network import Network
from tests.helpers import SCHEMA, config_with


@pytest.mark.parametrize("name", [name for name in MODELS if name not in ENCODERS])
def test_model_reads_only_declared_keys(name):
    config = config_with(model__name=name, model__hidden=(), model__cross_layers=1, model__orders=((2, 1),))
    MODELS[name].complete(config, SCHEMA, 1000)
    declared_config = FrozenConfigDict({key: config.model[key] for key in list_used_keys(config) | {"dim"}})
    assert Network(MODELS[name](SCHEMA, declared_config)).weight_shapes().params


def test_every_key_is_declared_by_a_model():
    configs = [gainjax.load_config("amazon", {"model.name": name}) for name in ("gain", "din")]
    declared_keys = set(COMMON_KEYS).union(*map(list_used_keys, configs), *(x.config_keys for x in MODELS.values()))
    assert declared_keys == set(configs[0].model.keys())


@pytest.mark.parametrize(
    ("overrides", "expected_keys"),
    [
        ({"model.name": "fm", "model.cross_layers": 5, "model.dim": 4, "train.epochs": 1}, ["model.cross_layers"]),
        ({"model.name": "dcn", "model.cross_layers": 5, "model.sparsity": 0.1}, ["model.sparsity"]),
        ({"model.name": "lr", "model.counted": True, "model.hidden": (8,)}, []),
        ({"model.name": "unregistered", "model.cross_layers": 5}, []),
    ],
)
def test_load_config_warns_of_unused_overrides(caplog, overrides, expected_keys):
    gainjax.load_config("frappe", overrides)
    assert [message.split()[0] for message in caplog.messages] == expected_keys


def test_override_that_one_compared_model_reads_gets_no_warning(caplog):
    configs = [config_with(model__name=name) for name in ("fm", "dcn")]
    warn_of_unused_overrides(["model.cross_layers", "model.terms"], configs)
    assert caplog.messages == ["model.terms has no effect: model.name=fm, dcn does not read it."]
