"""The training step and the block of steps, as pure functions for one device."""

import functools
import operator
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax

from gainjax.layers.context import Context
from gainjax.training.exchange import ALONE, Exchange
from gainjax.training.network import Lookups, Network
from gainjax.training.optimisers import Optimiser
from gainjax.training.packing import pack_constants, pack_tree, unpack_subtrees, unpack_tree
from gainjax.training.state import Batch, Held, TrainState, Tree, Weights, map_params
from gainjax.training.tables import Capacities, flatten, map_in_tiles, unflatten, working_set

AVERAGE_WARM_UP = 0.2  # the average's horizon is at most this share of the steps so far


@dataclass(frozen=True)
class Trainer:
    """How a network learns.

    With a `tile`, idle table rows are updated that many elements at a time. `exchange` says how batches and
    tables are split between devices, if they are. If it `is_warm`, L2 pulls rows to where they started.
    """

    network: Network
    optimiser: Optimiser
    clip_norm: float
    average_steps: int
    tile: int | None = None
    exchange: Exchange = ALONE
    is_warm: bool = False

    @functools.partial(jax.jit, static_argnums=0, inline=True)  # traced once, for its shapes and for its values
    def initial_state(self, seed: int, rate: float) -> TrainState:
        weights_key, noise_key = jax.random.split(jax.random.PRNGKey(seed))
        weights = self.network.initial_weights(weights_key)
        return TrainState(
            step=jnp.zeros((), jnp.int32),
            key=noise_key,
            rate=jnp.asarray(rate, jnp.result_type(float)),
            weights=weights,
            param_moments=self.optimiser.direction.init(weights.params),
            table_moments={name: self._initial_moments(name, table) for name, table in weights.tables.items()},
            average=weights if self.average_steps else None,
        )

    @functools.cached_property
    def state_shapes(self) -> TrainState:
        return self.network.devices.shapes(jax.eval_shape(self.initial_state, 0, 0.0))

    def block(
        self, state: TrainState, batches: Batch, capacities: Capacities | None = None
    ) -> tuple[TrainState, jax.Array]:
        """Train on `batches` [K, B, …]. Returns the new state and each step's logloss [K].

        Args:
          state: In the form of `pack_state`, as is the result.
          capacities: Must hold the rows that `batches` touch. Other working tables are sized for the worst case.
        """
        ids, capacities = self.exchange.whole(batches.ids, batch_axis=1), capacities or {}
        sets = {
            name: working_set(layout, ids, self.exchange.device, capacities.get(name))
            for name, layout in self.network.layouts.items()
        }
        whole, first_step = _tables_of(state), state.step
        state = _with_tables(state, {name: flatten(sets[name].take(whole[name])) for name in sets})
        inputs = batches, {name: working.ids for name, working in sets.items()}
        state, losses = jax.lax.scan(lambda state, step_inputs: self.step(state, *step_inputs), state, inputs)
        whole = {name: table for name, table in whole.items() if sets[name].rows is not None}
        # The idle pass must wait for the scan. Else XLA copies the table, which both of them read.
        whole, state = jax.lax.optimization_barrier((whole, state))
        steps = state.step - first_step
        for name, working in _tables_of(state).items():
            working = unflatten(working, self.network.tables[name].width)
            if sets[name].rows is not None:
                working = sets[name].put(self._idle(name, whole[name], state.rate, steps, len(ids)), working)
            whole[name] = working
        return self._averaged(_with_tables(state, whole), steps), losses

    def step(self, state: TrainState, batch: Batch, ids: dict[str, jax.Array]) -> tuple[TrainState, jax.Array]:
        """One update, on flat working tables that `ids` [whole batch, columns] index: clip, add L2, descend."""
        weights, size, exchange = unpack_subtrees(state.weights), len(batch.mask), self.exchange
        context = Context(batch.mask, jnp.arange(size) + size * exchange.device, train=True, axis=exchange.axis)
        tables = {name: unflatten(weights.tables[name], self.network.tables[name].width) for name in ids}
        shares = batch.weights * batch.mask
        shares /= jnp.maximum(context.total(shares.sum()), jnp.finfo(shares.dtype).tiny)

        def objective(params: Tree, rows: Lookups) -> tuple[jax.Array, tuple[jax.Array, Tree]]:
            output, buffers = self.network.model.apply(
                {"params": params, **weights.buffers},
                self.network.inputs(rows, batch.ids, batch.values),
                context,
                rngs={"noise": jax.random.fold_in(state.key, state.step)},
                mutable=list(weights.buffers),
            )
            logloss = optax.sigmoid_binary_cross_entropy(output.logit, batch.labels)
            loss = logloss + output.loss + self.network.model.extra_loss(output, batch.labels)
            return (shares * loss).sum(), ((shares * logloss).sum(), buffers)

        rows = self.network.look_up(tables, ids, exchange)
        (d_params, d_rows), (logloss, buffers) = jax.grad(objective, (0, 1), has_aux=True)(weights.params, rows)
        d_params = jax.tree.map(context.total, pack_tree(d_params))
        d_tables = {
            name: exchange.gradient(tables[name], layout.split(ids[name]), d_rows[name])
            for name, layout in self.network.layouts.items()
        }
        norm = jnp.sqrt(_squared_norm(d_params) + exchange.summed_over_shards(_squared_norm(d_tables)))
        shrink = jnp.minimum(1, self.clip_norm / norm) if self.clip_norm else 1
        directions, moments = self.optimiser.direction.update(optax.tree.scale(shrink, d_params), state.param_moments)
        rate_factors = map_params(lambda path, _: self.network.model.rate_factor(path), weights.params)
        directions = optax.tree.mul(directions, pack_constants(rate_factors, weights.params))
        params = optax.tree.add_scale(state.weights.params, -state.rate, directions)
        updated = {
            name: self._descend(name, table, shrink * d_tables[name], state.rate)
            for name, table in _tables_of(state).items()
        }
        weights = self._apply_schedule(state.weights.replace(params=params), buffers, state.step + 1)
        state = state.replace(step=state.step + 1, weights=weights, param_moments=moments)
        return _with_tables(state, updated), context.total(logloss)

    def _apply_schedule(self, weights: Weights, buffers: Tree, step: jax.Array) -> Weights:
        """Returns the packed `weights` with the unpacked `buffers`, both as the model's `after_step` changes them."""
        params = unpack_tree(weights.params)
        leaves = jax.tree.leaves(params)
        params, buffers = self.network.model.after_step(params, buffers, step)
        is_unchanged = all(map(operator.is_, leaves, jax.tree.leaves(params)))  # repacking would cost a copy
        return weights.replace(params=weights.params if is_unchanged else pack_tree(params), buffers=pack_tree(buffers))

    def _initial_moments(self, name: str, rows: jax.Array) -> Tree:
        is_free = jnp.ones(rows.shape, bool) if self.network.tables[name].has_frozen_rows else None
        held = Held(self.optimiser.direction.init(rows), is_free, jnp.zeros_like(rows) if self.is_warm else None)
        return held if self.is_warm or is_free is not None else held.moments

    def _descend(self, name: str, table: Tree, gradient: jax.Array | None, rate: jax.Array) -> Tree:
        """One update of `table`, a pair of rows and moments."""
        rows, state = table
        held = state if isinstance(state, Held) else Held(state)
        penalty = self.network.tables[name].l2 * (rows if held.anchor is None else rows - held.anchor)
        gradient = penalty if gradient is None else gradient + penalty
        direction, moments = self.optimiser.direction.update(gradient, held.moments)
        direction = direction if held.is_free is None else direction * held.is_free
        return rows - rate * direction, held._replace(moments=moments) if held is state else moments

    def _idle(self, name: str, table: Tree, rate: jax.Array, steps: jax.Array, most_steps: int) -> Tree:
        """`table` after `steps` updates without data, for one read and one write of its memory."""
        if not (self.optimiser.coasts or self.network.tables[name].l2):
            return table

        def looped(part: Tree) -> Tree:
            return jax.lax.fori_loop(0, steps, lambda _, part: self._descend(name, part, None, rate), part)

        def unrolled(part: Tree) -> Tree:
            for _ in range(most_steps):
                part = self._descend(name, part, None, rate)
            return part

        # A GPU fuses the unrolled updates into one kernel. A CPU does not, and relies on its cache instead,
        # but for a single update XLA would drop the inner loop, and then copy the table for every tile.
        flat = flatten(table)
        flat = map_in_tiles(looped, flat, self.tile) if self.tile and most_steps > 1 else unrolled(flat)
        return unflatten(flat, self.network.tables[name].width)

    def _averaged(self, state: TrainState, steps: jax.Array) -> TrainState:
        """Move the weight average as far as `steps` single updates would."""
        if state.average is None:
            return state
        share = -jnp.expm1(-steps / jnp.minimum(self.average_steps, AVERAGE_WARM_UP * state.step))
        average = optax.incremental_update(state.weights, state.average, share)
        weights, is_averaged = unpack_subtrees(state.weights), self.network.model.is_averaged
        param_flags = map_params(lambda path, _: is_averaged(path), weights.params)
        buffer_flags = map_params(lambda path, _: is_averaged(path[:1]), weights.buffers)
        params, buffers = jax.tree.map(
            jnp.where,
            (pack_constants(param_flags, weights.params), pack_constants(buffer_flags, weights.buffers)),
            (average.params, average.buffers),
            (state.weights.params, state.weights.buffers),
        )
        return state.replace(average=average.replace(params=params, buffers=buffers))


def _squared_norm(tree: Tree) -> jax.Array | int:
    return sum(jnp.vdot(leaf, leaf) for leaf in jax.tree.leaves(tree))


def _tables_of(state: TrainState) -> dict[str, Tree]:
    return {name: (rows, state.table_moments[name]) for name, rows in state.weights.tables.items()}


def _with_tables(state: TrainState, tables: dict[str, Tree]) -> TrainState:
    weights = state.weights.replace(tables={name: rows for name, (rows, _) in tables.items()})
    return state.replace(weights=weights, table_moments={name: moments for name, (_, moments) in tables.items()})
