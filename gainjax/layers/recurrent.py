"""Recurrent layers on [B, H, d]. The inputs' products are taken for all steps at once, outside the scan."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from gainjax.layers.context import Context
from gainjax.layers.mlp import dense


class GRU(nn.Module):
    """`h_t = (1 − a_t·g) ⊙ h_{t−1} + a_t·g ⊙ tanh(Lin[x_t; r ⊙ h_{t−1}])`, with `r, g = σ(Lin[x_t; h_{t−1}])`.

    `a` [B, H] is 1 for an event and 0 for padding in a plain GRU (Cho et al., 2014), and the attention weight in
    DIEN's AUGRU. Returns every state, of the inputs' width.
    """

    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, x: jax.Array, openness: jax.Array, context: Context) -> jax.Array:
        width, x = x.shape[-1], x.swapaxes(0, 1)
        inputs = [dense(n * width, self.dtype, context, name=name)(x) for name, n in (("gates", 2), ("candidate", 1))]
        dtype, orthogonal = inputs[0].dtype, nn.initializers.orthogonal()
        to_gates = self.param("state_to_gates", orthogonal, (width, 2 * width)).astype(dtype)
        to_candidate = self.param("state_to_candidate", orthogonal, (width, width)).astype(dtype)

        def advance(state: jax.Array, step: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
            gates, candidate, is_open = step
            reset, update = jnp.split(nn.sigmoid(gates + state.astype(dtype) @ to_gates), 2, -1)
            candidate = jnp.tanh(candidate + (reset * state).astype(dtype) @ to_candidate)
            state += (is_open[:, None] * update * (candidate - state)).astype(state.dtype)
            return state, state

        return jax.lax.scan(advance, jnp.zeros_like(x[0]), (*inputs, openness.T))[1].swapaxes(0, 1)


class LSTM(nn.Module):
    """`c ← f ⊙ c + i ⊙ tanh(Lin[x; h])` and `h = o ⊙ tanh c`, with `i, f, o = σ(Lin[x; h])` and a forget bias of 1.

    A step that is not `present` [B, H] leaves the state as it is (Hochreiter and Schmidhuber, 1997).
    """

    reverse: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, present: jax.Array, context: Context) -> jax.Array:
        width, x = x.shape[-1], x.swapaxes(0, 1)
        inputs = dense(4 * width, None, context, name="input")(x)
        recurrent = self.param("state", nn.initializers.orthogonal(), (width, 4 * width))

        def advance(state: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            cell, output = state
            enter, forget, candidate, leave = jnp.split(step[0] + output @ recurrent, 4, -1)
            cell = nn.sigmoid(forget + 1) * cell + nn.sigmoid(enter) * jnp.tanh(candidate)
            state = jnp.where(step[1][None, :, None], jnp.stack([cell, nn.sigmoid(leave) * jnp.tanh(cell)]), state)
            return state, state[1]

        start = jnp.zeros((2, *x.shape[1:]), inputs.dtype)
        return jax.lax.scan(advance, start, (inputs, present.T), reverse=self.reverse)[1].swapaxes(0, 1)
