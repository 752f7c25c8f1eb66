import jax
import numpy as np

from gainjax.schema import Field, Schema
from tests.helpers import random_batches, small_trainer

SCHEMA = Schema((Field("x", 2, 1, True), Field("v", 2, vector_width=5), Field("a", 4)))


def test_fm_projects_vector_into_both_tables():
    network, rng = small_trainer(SCHEMA, model__name="fm", model__l2=0.3).network, np.random.default_rng(0)
    weights = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape).astype(np.float32), network.weight_shapes())
    batches = random_batches(1, 8, schema=SCHEMA)
    ids, values = batches.ids[0], batches.values[0]
    embeddings, kernels = {}, {name: weights.params[f"{name}_projection_1"] for name in ("embedding", "linear")}
    for name, kernel in kernels.items():
        x, v, a = (weights.tables[name][offset + ids[:, column]] for column, offset in enumerate([0, 2, 4]))
        embeddings[name] = x * values[:, :1], v + values[:, 1:] @ kernel, a
    x, v, a = embeddings["embedding"]
    bias = weights.params["bias"] + weights.buffers["calibration"]["logit_offset"]
    output = jax.jit(network.score)(weights, ids, values)
    expected = bias + sum(embeddings["linear"])[:, 0] + (x * v + x * a + v * a).sum(1)
    np.testing.assert_allclose(output.logit, expected, atol=1e-4)
    np.testing.assert_allclose(output.loss, 0.15 * sum((kernel**2).sum() for kernel in kernels.values()), rtol=1e-5)
