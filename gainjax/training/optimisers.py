"""The optimisers by name. They must be element-wise, which the working table relies on."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from gainjax.training.state import Tree


class Optimiser(NamedTuple):
    """`direction` is the update at a rate of one. `coasts` says whether a zero gradient still changes anything."""

    direction: optax.GradientTransformation
    coasts: bool
    moments: int


def scale_by_adam(b1: float = 0.9, b2: float = 0.999, epsilon: float = 1e-8) -> optax.GradientTransformation:
    """`optax.scale_by_adam` with one division per element instead of three, which bound large tables on a CPU."""
    adam = optax.scale_by_adam(b1, b2, epsilon)

    def update(gradients: Tree, state: Tree, params: Tree = None) -> tuple[Tree, Tree]:
        state = adam.update(gradients, state)[1]
        first, second = 1 / (1 - jnp.array([b1, b2]) ** state.count)  # as one kernel
        return jax.tree.map(lambda mu, nu: first * mu / (jnp.sqrt(second * nu) + epsilon), state.mu, state.nu), state

    return optax.GradientTransformation(adam.init, update)


OPTIMISERS = {
    "adam": Optimiser(scale_by_adam(), coasts=True, moments=2),
    # Optax's own start of 0.1 and epsilon of 1e-7 would drown the tiny gradients of embeddings.
    "adagrad": Optimiser(optax.scale_by_rss(initial_accumulator_value=0.0, eps=1e-16), coasts=False, moments=1),
}
