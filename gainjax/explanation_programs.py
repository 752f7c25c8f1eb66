"""The two device programs of an explanation, compiled from shapes alone so that compilation can overlap training."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from gainjax.data.rows import Rows
from gainjax.interactions.effects import TermProgram
from gainjax.interactions.terms import CenteredFactors, Term, TermRows, center_factors, evaluate_term, split_into_chunks
from gainjax.layers.cross import Units
from gainjax.schema import MAX_SAMPLE_CELLS, limit_row_count
from gainjax.threads import map_in_threads
from gainjax.training import placement
from gainjax.training.devices import AXIS
from gainjax.training.network import Network
from gainjax.training.scoring import get_scoring_batch_size
from gainjax.training.state import Weights

MAX_ROW_COUNT = 100_000
MAX_FACTOR_COUNT = 100_000_000  # rows × fields × width


class SampleOutputs(NamedTuple):
    """The model's outputs for N rows. What the model lacks is None.

    Attributes:
      logits: [N].
      cross_logits: [N], the cross module's part of `logits`.
      units: The gates and coefficients, without `factors`.
      pairs: The weights of attention's field pairs.
    """

    logits: jax.Array
    cross_logits: jax.Array | None
    factors: CenteredFactors | None
    units: Units | None
    pairs: jax.Array | None


class ExplanationPrograms(NamedTuple):
    """Programs for a sample of `row_count` rows, padded to `chunk_shape`: the number of chunks and their size."""

    network: Network
    row_count: int
    chunk_shape: tuple[int, int]
    sample_program: jax.stages.Compiled
    term_program: TermProgram | None

    def score_rows(self, weights: Weights, rows: Rows) -> SampleOutputs:
        """Scores `rows` on all devices, asynchronously. Each process gets all outputs on its first device."""
        inputs = [split_into_chunks(array, self.chunk_shape) for array in rows.dense(self.network.window)]
        outputs = self.sample_program(weights, *self.network.devices.copied(inputs))
        return jax.tree.map(lambda array: array.addressable_data(0), outputs)


def compile_explanation(network: Network, validation_row_count: int) -> ExplanationPrograms:
    """Compiles the programs that `write_explanation` runs. It needs no weights, and may run in any thread."""
    schema, window, devices = network.schema, network.window, network.devices
    factors_per_row = len(schema.names_with_history) * network.model.config.dim
    row_count = min(validation_row_count, MAX_ROW_COUNT, MAX_FACTOR_COUNT // factors_per_row)
    row_count = limit_row_count(
        row_count, schema.wide_column_count + (window.columns if window else 0), MAX_SAMPLE_CELLS
    )
    chunk_count = math.ceil(row_count / get_scoring_batch_size(network))
    chunk_shape = chunk_count, devices.padded(math.ceil(row_count / chunk_count))
    input_shapes = [
        jax.ShapeDtypeStruct((*chunk_shape, column_count), dtype, sharding=devices.sharding())
        for column_count, dtype in zip(schema.scored_columns(window), (np.int32, np.float32), strict=True)
    ]

    def score_sample(weights: Weights, ids: jax.Array, values: jax.Array) -> SampleOutputs:
        def score_chunk(inputs: tuple[jax.Array, jax.Array]) -> tuple[Any, ...]:
            output = network.score(weights, *devices.held(inputs, AXIS))
            cross_logits = output.parts["cross"] if output.units else None
            return devices.held((output.logit, cross_logits, output.units, output.interest and output.interest.pairs))

        logits, cross_logits, units, pairs = jax.lax.map(score_chunk, (ids, values))
        logits, cross_logits = jax.tree.map(lambda chunks: chunks.ravel()[:row_count], (logits, cross_logits))
        factors = units and center_factors(units.factors, row_count)
        # These do not depend on the rows, so every chunk has the same.
        units, pairs = jax.tree.map(lambda chunks: chunks[0], (units and units._replace(factors=None), pairs))
        return devices.held(SampleOutputs(logits, cross_logits, factors, units, pairs))

    lowered = [placement.compiled(score_sample).lower(network.weight_shapes(), *input_shapes)]
    if factors := lowered[0].out_info.factors:
        lowered.append(_lower_term_program(factors.deviations.shape))
    sample_program, *term_programs = map_in_threads(lambda program: program.compile(), lowered)
    return ExplanationPrograms(network, row_count, chunk_shape, sample_program, next(iter(term_programs), None))


def _lower_term_program(deviations_shape: tuple[int, ...]) -> jax.stages.Lowered:
    chunk_count, field_count, width, chunk_size = deviations_shape
    term = Term(np.zeros(field_count, np.int32), np.int32(0), np.zeros(width, np.float32))
    rows = TermRows(*[jax.ShapeDtypeStruct((chunk_count, chunk_size), np.float32)] * len(TermRows._fields))
    return placement.compiled(evaluate_term).lower(jax.ShapeDtypeStruct(deviations_shape, np.float32), term, rows)
