"""Weights that do not start at random: from a look at the data, from an earlier run, or from a file."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from flax import traverse_util

from gainjax.models.base import Start
from gainjax.schema import UNKNOWN
from gainjax.training.devices import copy_arrays
from gainjax.training.network import Network
from gainjax.training.state import TrainState, Weights


class Given(NamedTuple):
    """`starts` follow the model's own, or if `is_warm` replace them. `frozen` rows of the embedding never change."""

    starts: Sequence[Start] = ()
    is_warm: bool = False
    frozen: np.ndarray | None = None


def started(state: TrainState, given: Given) -> TrainState:
    if not given.starts:
        return state
    flat = traverse_util.flatten_dict(vars(state.weights), keep_empty_nodes=True)
    for path, index, values in given.starts:
        flat[path] = _set(flat[path], index, values)
    weights, held = Weights(**traverse_util.unflatten_dict(flat)), dict(state.table_moments)
    if given.frozen is not None:
        held["embedding"] = held["embedding"]._replace(is_free=_set(held["embedding"].is_free, given.frozen, False))
    if given.is_warm:
        held = {name: own._replace(anchor=copy_arrays(weights.tables[name])) for name, own in held.items()}
    return state.replace(weights=weights, table_moments=held, average=state.average and copy_arrays(weights))


def continued(earlier: Network, weights: Weights, network: Network) -> list[Start]:
    """All of `weights`, for a network whose fields have more values. Those start as what they were: unknown."""
    flat = traverse_util.flatten_dict({"params": weights.params, "buffers": weights.buffers})
    starts = [Start(path, ..., np.asarray(value)) for path, value in flat.items()]
    for name, layout in network.layouts.items():
        before, rows = earlier.layouts[name].starts, np.zeros(layout.size, np.int64)
        for field, (start, stop) in enumerate(zip(layout.starts, layout.starts[1:], strict=False)):
            rows[start:stop] = before[field] + UNKNOWN
            rows[start : start + before[field + 1] - before[field]] = np.arange(before[field], before[field + 1])
        starts.append(Start(("tables", name), ..., earlier.devices.fetched(weights.tables[name])[rows]))
    return starts


def _set(array: jax.Array, index: object, values: np.ndarray | float) -> jax.Array:
    if index is ...:
        whole = np.asarray(values, array.dtype)
        return jax.make_array_from_callback(array.shape, array.sharding, whole.__getitem__)
    return jax.device_put(array.at[index].set(values), array.sharding)
