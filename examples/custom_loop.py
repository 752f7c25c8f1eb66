"""Gated units, field-pair attention and pruning in a Flax model and an Optax loop of your own."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from gainjax.layers import Context, Cross, FieldPairAttention, Gates, Pruning

PRUNING = Pruning(target=2, start=50, pace=10, every=10)  # two of the three pairs go


class Tiny(nn.Module):
    @nn.compact
    def __call__(self, ids, past, train):  # [B, 3] and [B, H]
        embed = nn.Embed(3 * 8, 8)
        fields, events = embed(ids + 8 * jnp.arange(3)[None]), embed(past)
        scores, _ = FieldPairAttention(name="attention")(events[:, :, None], fields)
        interest = jnp.einsum("bh,bhd->bd", nn.softmax(scores), events)
        selection = Gates(fields=4, orders=(2, 2, 2, 3))(train)
        return Cross()(jnp.hstack([fields, interest[:, None]]), selection, Context.whole(len(ids), train))[0]


def batch(key):
    """A click is a first field whose value is in the history."""
    drawn = jax.random.randint(key, (256, 7), 0, 8)
    return drawn[:, :3], drawn[:, 3:], (drawn[:, 3:] == drawn[:, :1]).any(1).astype(float)


model, optimiser = Tiny(), optax.adam(0.03)
state = jax.jit(model.init, static_argnums=3)(jax.random.key(0), *batch(jax.random.key(0))[:2], False)
params = state.pop("params")
moments = optimiser.init(params)


@jax.jit
def step(params, state, moments, number):
    data_key, noise_key = jax.random.split(jax.random.key(number))
    ids, past, labels = batch(data_key)

    def loss(params):
        logits, changed = model.apply(
            {"params": params, **state}, ids, past, True, rngs={"noise": noise_key}, mutable=list(state)
        )
        return optax.sigmoid_binary_cross_entropy(logits, labels).mean(), changed

    (value, state), gradients = jax.value_and_grad(loss, has_aux=True)(params)
    updates, moments = optimiser.update(gradients, moments)
    params = optax.apply_updates(params, updates)
    own, masks = params["attention"], state["pruning"]["attention"]
    own["pairs"], masks["mask"] = PRUNING.apply(own["pairs"], masks["mask"], number)
    return params, state, moments, value


for number in range(1, 301):
    params, state, moments, logloss = step(params, state, moments, number)
print("logloss:", round(float(logloss), 2))
print("pairs kept:", state["pruning"]["attention"]["mask"].tolist())
