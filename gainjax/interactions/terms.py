"""The expansion of the cross module into one term per set of fields.

Write each factor as its mean plus a deviation, `v_i = μ_i + ṽ_i`. A unit's product then expands into one
term per subset T of its fields, and the terms of all units for the same T add up to

    f_T = Σ_j A_Tj · Π_{i∈T} ṽ_ij,        A_Tj = Σ_{u ⊇ T} coefficient_uj · Π_{i∈u, i∉T} μ_ij

Arrays with a row axis stay on the device, in C chunks of B rows whose last one is padded. The functions on them
have static shapes, so that one compiled program serves every T.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gainjax.interactions.codes import FieldSet
from gainjax.threads import map_in_threads

MAX_TERM_COUNT = 300
MAX_SUBSETS_PER_SIZE = 1000
MAX_SCALE = 4.0  # so that a negligible term is not credited with a correlated effect in the deep module
COVARIANCE_BLOCK_SIZE = 250_000  # elements per task in `select_terms`


class CenteredFactors(NamedTuple):
    """`deviations` [C, m, d, B] are zero in the padding. `means` is [m, d] and `covariances` [m, d, d]."""

    deviations: jax.Array
    means: jax.Array
    covariances: jax.Array


class Term(NamedTuple):
    """T and A_T with static shapes: the first `order` of `fields` [m] are T, and `coefficients` is [d]."""

    fields: Any
    order: Any
    coefficients: Any

    @property
    def field_set(self) -> FieldSet:
        return tuple(self.fields[: self.order].tolist())


class TermRows(NamedTuple):
    """Float32 arrays [C, B], zero in the padding. `weights` sum to one, and `deep_logits` have mean zero."""

    mask: Any
    labels: Any
    weights: Any
    logits: Any
    deep_logits: Any


def split_into_chunks(array: np.ndarray, chunk_shape: tuple[int, ...]) -> np.ndarray:
    """Pads `array` [N, ...] with zeros and reshapes it to [C, B, ...], for `chunk_shape` (C, B)."""
    padding = np.zeros((math.prod(chunk_shape) - len(array), *array.shape[1:]), array.dtype)
    return np.concatenate([array, padding]).reshape(*chunk_shape, *array.shape[1:])


def center_factors(factors: jax.Array, row_count: int) -> CenteredFactors:
    """Computes the moments of the first `row_count` rows of `factors` [C, m, d, B]. Runs under `jit`."""
    chunk_count, _, _, chunk_size = factors.shape
    mask = jnp.arange(chunk_count * chunk_size).reshape(chunk_count, 1, 1, chunk_size) < row_count
    means = jnp.where(mask, factors, 0).sum(3).sum(0) / row_count
    deviations = jnp.where(mask, factors - means[None, :, :, None], 0)
    covariances = jnp.einsum("cmib,cmjb->cmij", deviations, deviations, precision="highest").sum(0) / row_count
    return CenteredFactors(deviations, means, covariances)


def evaluate_term(deviations: jax.Array, term: Term, rows: TermRows) -> tuple[jax.Array, jax.Array]:
    """Computes f_T, and the rise in logloss when it is scaled and subtracted from the logits. Runs under `jit`.

    Returns:
      The values of f_T [C, B] with mean zero, and [2], the rise and its standard error.
    """

    def multiply_field(index: Any, product: jax.Array) -> jax.Array:
        return product * jax.lax.dynamic_index_in_dim(deviations, term.fields[index], 1, keepdims=False)

    def compute_losses(logits: jax.Array) -> jax.Array:
        return jax.nn.softplus((1 - 2 * rows.labels) * logits)

    # The last factor is outside the loop, so that it fuses with the sum and a pair needs no iteration.
    product = jax.lax.fori_loop(1, term.order - 1, multiply_field, multiply_field(0, term.coefficients[None, :, None]))
    values = multiply_field(term.order - 1, product).sum(1)
    values -= rows.mask * values.sum() / rows.mask.sum()
    scale = jnp.clip(1 + (rows.deep_logits * values).sum() / (jnp.square(values).sum() + 1e-30), 0, MAX_SCALE)
    rises = compute_losses(rows.logits - scale * values) - compute_losses(rows.logits)
    rise = (rows.weights * rises).sum()
    return values, jnp.stack([rise, jnp.sqrt(jnp.square(rows.weights * (rises - rise)).sum())])


def select_terms(
    units: Sequence[FieldSet], coefficients: np.ndarray, means: np.ndarray, covariances: np.ndarray
) -> list[Term]:
    """Selects the `MAX_TERM_COUNT` terms of two or more fields with the largest variance under independent fields.

    Args:
      coefficients: [units, d].
      means: [m, d], and `covariances` [m, d, d], of the factors.
    """
    field_sets, term_coefficients = _expand_units(units, coefficients, means.astype(np.float64))
    block_length = max(1, COVARIANCE_BLOCK_SIZE // covariances[0].size)
    orders, covariances = np.array(list(map(len, field_sets))), covariances.astype(np.float64)
    blocks = [
        block
        for order in np.unique(orders)
        for indices in [np.flatnonzero(orders == order)]
        for block in np.split(indices, range(block_length, len(indices), block_length))
    ]

    def compute_variances(block: np.ndarray) -> np.ndarray:
        columns = np.array([field_sets[index] for index in block.tolist()]).T
        product = functools.reduce(np.multiply, (covariances[fields] for fields in columns))
        return (np.einsum("tij,tj->ti", product, term_coefficients[block]) * term_coefficients[block]).sum(1)

    variances = np.zeros(len(field_sets))
    for block, block_variances in zip(blocks, map_in_threads(compute_variances, blocks), strict=True):
        variances[block] = block_variances
    return [
        Term(
            np.resize(np.array(field_sets[index], np.int32), len(means)),
            np.int32(orders[index]),
            term_coefficients[index].astype(np.float32),
        )
        for index in np.argsort(-variances, kind="stable")[:MAX_TERM_COUNT]
    ]


def generate_subsets(fields: FieldSet, min_size: int) -> Iterator[FieldSet]:
    """Yields subsets by size until a size above 2 has over `MAX_SUBSETS_PER_SIZE`, and last `fields` itself."""
    for size in range(min_size, len(fields)):
        if math.comb(len(fields), size) > MAX_SUBSETS_PER_SIZE and size > 2:
            break
        yield from itertools.combinations(fields, size)
    if len(fields) >= min_size:
        yield fields


def _expand_units(
    units: Sequence[FieldSet], coefficients: np.ndarray, means: np.ndarray
) -> tuple[list[FieldSet], np.ndarray]:
    """Returns every set T within a unit, and the coefficients A [sets, d]."""
    term_indices: dict[FieldSet, int] = {}
    unit_indices = [
        [term_indices.setdefault(subset, len(term_indices)) for subset in generate_subsets(unit, min_size=2)]
        for unit in units
    ]
    term_coefficients = np.zeros((len(term_indices), means.shape[1]))
    for unit, indices, unit_coefficients in zip(units, unit_indices, coefficients, strict=True):
        mean_products = np.where(_get_subset_masks(len(unit))[..., None], 1, means[list(unit)]).prod(1)
        term_coefficients[indices] += unit_coefficients * mean_products
    return list(term_indices), term_coefficients


@functools.cache
def _get_subset_masks(order: int) -> np.ndarray:
    """Returns [subsets, order]: which of a unit's fields each subset from `generate_subsets` contains."""
    subsets = list(generate_subsets(tuple(range(order)), min_size=2))
    return np.array([[index in subset for index in range(order)] for subset in subsets], bool).reshape(
        len(subsets), order
    )
