import jax
import numpy as np
import pytest

from gainjax.data.rows import Rows
from gainjax.schema import Field, Schema
from gainjax.training import block_program
from gainjax.training.block_program import BlockProgram, estimate_capacities
from gainjax.training.feed import Feed
from gainjax.training.packing import MAX_PACKED_SIZE, pack_tree, unpack_tree
from gainjax.training.startup import initial_state
from tests.helpers import assert_trees_close, small_trainer

SCHEMA = Schema((Field("a", 5000), Field("b", 5)))


def create_feed(distinct_count):
    rng = np.random.default_rng(0)
    columns = {"ids/a": rng.integers(distinct_count, size=(1024, 1)), "ids/b": rng.integers(5, size=(1024, 1))}
    return Feed(Rows(columns | {"label": rng.integers(2, size=1024)}), 32, 0)


@pytest.fixture(scope="module")
def trainer():
    return small_trainer(SCHEMA, model__name="fm", model__l2=0.01)


def test_capacity_is_the_sample_count_with_a_margin(trainer, monkeypatch):
    assert estimate_capacities(trainer, create_feed(20)) == {}
    monkeypatch.setattr(block_program, "MIN_SAVED_ELEMENTS", 0)
    assert estimate_capacities(trainer, create_feed(20)) == {"embedding": 28, "linear": 28}


def test_result_does_not_depend_on_whether_a_block_fits_the_capacity(trainer):
    shapes = create_feed(20).block_shapes
    programs = [BlockProgram(trainer, shapes, 1, capacities) for capacities in ({"embedding": 25}, {})]
    results = []
    for program in programs:
        state = program.pack_state(initial_state(trainer, 0, 0.01))
        block_inputs = [program.create_input([create_feed(count).block(0)]) for count in (20, 21, 5000, 3)]
        for block_input in block_inputs:
            state, _ = program(state, block_input)
        results.append((state, [bool(block_input.fits) for block_input in block_inputs]))
    assert results[0][1] == [True, False, False, True]
    assert_trees_close(results[0][0], results[1][0], atol=1e-6)


def test_packing_preserves_values_and_dtypes():
    tree = {"count": np.int32(2**24 + 1), "kernel": np.arange(6, dtype="f").reshape(2, 3), "scale": np.float32(0.5)}
    tree["large"] = np.ones((MAX_PACKED_SIZE, 2), "f")
    packed = pack_tree(tree)
    assert [len(leaf) for leaf in jax.tree.leaves(packed)] == [7, 1, MAX_PACKED_SIZE]
    assert_trees_close(unpack_tree(packed), tree, rtol=0, strict=True)
