import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import jax
import numpy as np

from gainjax.data.rows import Rows
from gainjax.explanation_programs import compile_explanation
from gainjax.training.devices import Devices
from gainjax.training.network import Network
from tests.helpers import SCHEMA, random_batches, small_trainer

ROW_COUNT = 301  # not a multiple of the chunk size or of the device count


def compare_sharded_outputs_with_model():
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)
    network = Network(small_trainer(SCHEMA).network.model, Devices(4, sharded=True))
    with mock.patch("gainjax.training.placement.scoring_rows", return_value=32):
        programs = compile_explanation(network, ROW_COUNT)
    assert programs.chunk_shape[0] > 1

    rng = np.random.default_rng(0)
    weights = jax.tree.map(
        lambda shape: jax.device_put(rng.uniform(0.1, 0.5, shape.shape).astype(shape.dtype), shape.sharding),
        network.weight_shapes(),
    )
    ids, values = (np.asarray(column[0]) for column in random_batches(1, ROW_COUNT)[:2])
    actual = programs.score_rows(weights, Rows.from_dense(SCHEMA, ids, values))
    expected = jax.device_get(jax.jit(network.score)(weights, *(np.concatenate([x, x[:3]]) for x in (ids, values))))
    factors = expected.units.factors[..., :ROW_COUNT].astype(float)

    assert len(actual.factors.deviations.devices()) == 1
    np.testing.assert_allclose(actual.logits, expected.logit[:ROW_COUNT], rtol=1e-5)
    np.testing.assert_allclose(actual.cross_logits, expected.parts["cross"][:ROW_COUNT], rtol=1e-5)
    np.testing.assert_allclose(actual.units.coefficients, expected.units.coefficients, rtol=1e-5)
    np.testing.assert_allclose(actual.factors.means, factors.mean(-1), rtol=1e-5)
    np.testing.assert_allclose(actual.factors.covariances, [np.cov(x, bias=True) for x in factors], atol=1e-6)


def test_sample_outputs_with_sharded_tables_match_model():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(compare_sharded_outputs_with_model).result()
