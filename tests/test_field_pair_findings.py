from types import SimpleNamespace

import jax
import numpy as np
import pytest

from gainjax.explanation import _measure_field_pairs
from gainjax.interactions.effects import HeldOut
from gainjax.training.scoring import Scorer
from tests.helpers import HISTORY_SCHEMA, history_rows, small_trainer


@pytest.mark.parametrize("name", ["cfi", "autoattention"])
def test_only_pairs_that_predict_labels_are_listed(name):
    network = small_trainer(HISTORY_SCHEMA, model__name=name, model__hidden=()).network
    rng, scorer, rows = np.random.default_rng(0), Scorer(network), history_rows(2000)
    weights = jax.tree.map(lambda x: rng.normal(size=x.shape).astype(x.dtype), network.weight_shapes())
    weights.tables["embedding"][900:903] = 0  # the field `kind`, so that only `item` with `item` affects attention
    pair_weights = np.eye(2, 3, dtype=np.float32)
    if name == "autoattention":
        weights.params["encoder"]["attention"]["pairs"] = pair_weights
        weights.buffers["pruning"]["encoder"]["attention"]["mask"] = pair_weights
    run = SimpleNamespace(encoder=network, network=network, scorer=scorer, weights=weights)
    logits = scorer(weights, rows)

    def list_pairs(true_logits):
        held_out = HeldOut(np.zeros((1, 2000)), rng.logistic(size=2000) < true_logits, np.ones(2000), logits)
        findings = _measure_field_pairs(run, pair_weights, rows, held_out)["field_pairs"]
        return [(pair["behaviour"], pair["query"]) for pair in findings]

    assert list_pairs(logits) == [("item", "item")]
    assert list_pairs(0) == []
