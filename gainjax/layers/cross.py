"""GAIN's cross module."""

from typing import NamedTuple

import flax.linen as nn
import jax
from jax.typing import DTypeLike

from gainjax.layers.context import Context
from gainjax.layers.gates import Selection
from gainjax.layers.mlp import glorot_normal
from gainjax.layers.norm import BatchNorm
from gainjax.layers.products import gated_products

# Large on purpose: embeddings that L2 has shrunk, such as those of a useless or constant field, stay small.
FACTOR_EPSILON = 1e-3
# Small, so that a unit adds no noise to the logit before it has learned anything.
quiet_normal = nn.initializers.variance_scaling(0.01, "fan_avg", "normal")


class Units(NamedTuple):
    """The cross logit is `Σ_u Σ_j coefficients[u, j] · Π_{i open in u} factors[i, j]` plus a constant.

    `factors` is [m, d, B] and `coefficients` [units, d].
    """

    factors: jax.Array
    selection: Selection
    coefficients: jax.Array


class Cross(nn.Module):
    """`z = Linear(BatchNorm([P_1; …; P_n]))` with `P_u = Π_{i open} v_i`: embeddings [B, m, d] → [B].

    As published, `v = e`. If `centred`, `v = BatchNorm(e)` around one, so that a product neither vanishes
    nor explodes, and holds every term of lower order. `dtype` is for the matrix products of the gradient.
    """

    centred: bool = True
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, embeddings: jax.Array, selection: Selection, context: Context) -> tuple[jax.Array, Units]:
        rows, fields, dim = embeddings.shape
        factors = embeddings.reshape(rows, -1).T  # with the batch last, a unit gathers whole contiguous fields
        if self.centred:
            factors = BatchNorm(1, FACTOR_EPSILON, initial_scale=0.5, initial_shift=1.0, name="factor_norm")(
                factors, context
            )
        products = gated_products(factors.reshape(fields, -1), selection, self.centred, self.dtype)
        products = context.without_filler(products.reshape(-1, rows), 1)
        slope, offset = BatchNorm(1, name="product_norm").affine(products, context)
        kernel = self.param("kernel", quiet_normal if self.centred else glorot_normal, (len(products), 1))[:, 0]
        bias = self.param("bias", nn.initializers.zeros, ())
        coefficients = kernel * slope
        logit = (coefficients[:, None] * products).sum(0) + (kernel * offset).sum() + bias
        return logit, Units(factors.reshape(fields, dim, rows), selection, coefficients.reshape(-1, dim))
