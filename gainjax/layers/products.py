"""The products of the gated units, with their straight-through gradient."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from gainjax.layers.gates import Selection

SMALLEST_FACTOR = 1e-12  # the gradient divides by the factors


def unit_product(factors: jax.Array, fields: jax.Array) -> jax.Array:
    """One unit: the product of the rows of `factors` [m, X] that `fields` lists. An empty slot, m, gives ones."""
    slots = (jnp.where(field < len(factors), factors.at[field].get(mode="clip"), 1) for field in fields)
    return functools.reduce(jnp.multiply, slots)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def gated_products(
    factors: jax.Array, selection: Selection, centred: bool, dtype: DTypeLike | None = None
) -> jax.Array:
    """`P_u = Π_{i open} v_i`, element-wise: [m, X] → [units, X]. A unit without an open gate gives ones.

    With `g = hard + soft − stop_gradient(soft)`, the gradient is that of `Π_i (g_ui·v_i + 1 − g_ui)` if
    `centred`, and else that of the published `Π_{i open} g_ui·v_i`. With `t = cotangent ⊙ P`:

        dv_i  = Σ_u hard_ui · t_u / v_i
        dg_ui = Σ t_u·(1 − 1/v_i) if open, Σ t_u·(v_i − 1) if closed      (centred)
        dg_ui = Σ t_u             if open, 0               if closed      (published)

    Each is one small matrix product, so nothing of size units × m × X ever exists. Their operands are
    rounded to `dtype`, if it is given. The factors are not, as they may differ from one by less than its precision.
    """
    return _forward(factors, selection, centred, dtype)[0]


def _forward(
    factors: jax.Array, selection: Selection, centred: bool, dtype: DTypeLike | None
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    factors = jnp.where(jnp.abs(factors) < SMALLEST_FACTOR, SMALLEST_FACTOR, factors)
    products = jax.vmap(unit_product, (None, 0))(factors, selection.fields)
    return products, (factors, selection.hard, products)


def _backward(
    centred: bool, dtype: DTypeLike | None, saved: tuple[jax.Array, ...], cotangent: jax.Array
) -> tuple[jax.Array, Selection]:
    factors, hard, products = saved
    dtype, precision = (dtype, "default") if dtype else (factors.dtype, "highest")
    t = (cotangent * products).astype(dtype)
    d_factors = jnp.matmul(hard.T.astype(dtype), t, precision=precision) / factors
    if centred:
        slopes = jnp.concatenate([1 - 1 / factors, factors - 1]).astype(dtype)
        sums = jnp.matmul(t, slopes.T, precision=precision, preferred_element_type=factors.dtype)
        if_open, if_closed = jnp.split(sums, 2, axis=1)
        d_soft = jnp.where(hard > 0, if_open, if_closed)
    else:
        d_soft = hard * t.sum(1, dtype=factors.dtype)[:, None]
    return d_factors, Selection(d_soft, None)  # type: ignore[arg-type]  # indices have no cotangent


gated_products.defvjp(_forward, _backward)
