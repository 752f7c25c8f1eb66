"""Each encoder against its formula, written out in NumPy for one history without padding."""

import jax
import numpy as np
import pytest
from scipy.special import expit as sigmoid
from scipy.special import softmax

from gainjax.encoders.base import Past
from gainjax.layers.context import Context
from tests.helpers import HISTORY_SCHEMA, small_trainer

RNG = np.random.default_rng(0)
V, NEGATIVES = RNG.normal(size=(2, 5, 2, 4))  # five events of two fields
E = RNG.normal(size=(3, 4))  # the queries, of which the first two are the targets
X, Q = V.reshape(5, 8), E[:2].ravel()


def encoded(name, **changes):
    """The interest, and the random parameters that gave it."""
    changes = {f"model__{key}": value for key, value in (changes | {"dim": 4, "attention_hidden": (6, 4)}).items()}
    encoder = small_trainer(HISTORY_SCHEMA, model__name=name, **changes).network.model.encoder()
    past = Past(V[None], np.ones((1, 5), bool), E[None], E[None, :2], NEGATIVES[None])
    shapes, rng = jax.eval_shape(encoder.init, jax.random.key(0), past, Context.whole(1)), np.random.default_rng(1)
    variables = jax.tree.map(lambda leaf: np.ones(leaf.shape), shapes)  # so Dice has mean and variance 1
    variables["params"] = jax.tree.map(lambda leaf: 0.4 * rng.normal(size=leaf.shape), shapes.get("params", {}))
    with jax.default_matmul_precision("highest"):
        return jax.jit(encoder.apply)(variables, past, Context.whole(1)), variables["params"]


def assert_vector(interest, expected):
    np.testing.assert_allclose(interest.vector[0], expected, atol=2e-4)


def linear(p, x):
    return x @ p["kernel"] + p.get("bias", 0)


def dice_mlp(p, first):
    def dice(p, x):
        return sigmoid(x - 1) * x + (1 - sigmoid(x - 1)) * p["leak"] * x

    return linear(p["Dense_1"], dice(p["Dice_1"], linear(p["Dense_0"], dice(p["Dice_0"], first))))[..., 0]


def sigmoid_mlp(p, first):
    return linear(p["Dense_1"], sigmoid(linear(p["Dense_0"], sigmoid(first))))[..., 0]


def din_scores(p, q, keys):
    return dice_mlp(p["MLP_0"], linear(p, np.array([np.concatenate([q, x, q - x, q * x]) for x in keys])))


def unit_scores(unit, p, keys, number=0):
    if unit == "dot_product":
        return np.array([h @ E[0] + h @ E[1] for h in keys])
    if unit == "autoattention":
        p = p[f"FieldPairAttention_{number}"]
        return np.array([p["bias"] + p["pairs"][0, 0] * h @ E[0] + p["pairs"][0, 1] * h @ E[1] for h in keys])
    return din_scores(p[f"ActivationUnit_{number}"], E.sum(0) if unit == "plus" else Q, keys)


def pair_scores(pairs):
    return np.array([sum(pairs[p][j] * v[p] @ E[j] for p in range(2) for j in range(3)) for v in V])


def gru(p, inputs, attention):
    h, states = np.zeros(inputs.shape[1]), []
    for x, a in zip(inputs, attention, strict=True):
        r, g = np.split(sigmoid(linear(p["gates"], x) + h @ p["state_to_gates"]), 2)
        h = (1 - a * g) * h + a * g * np.tanh(linear(p["candidate"], x) + (r * h) @ p["state_to_candidate"])
        states.append(h)
    return np.array(states)


def lstm(p, inputs):
    c = h = np.zeros(inputs.shape[1])
    for x in inputs:
        i, f, candidate, o = np.split(linear(p["input"], x) + h @ p["state"], 4)
        c = sigmoid(f + 1) * c + sigmoid(i) * np.tanh(candidate)
        h = sigmoid(o) * np.tanh(c)
        yield h


def self_attention(p, x, heads, causal=False):
    parts = zip(*(np.split(linear(p[name], x), heads, 1) for name in ("query", "key", "value")), strict=True)
    hidden = np.where(np.tri(len(x)) + (not causal), 0, -np.inf)
    return np.hstack([softmax(q @ k.T / np.sqrt(q.shape[1]) + hidden, 1) @ v for q, k, v in parts])


def layer_norm(p, x):
    return p["scale"] * (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) + p["bias"]


def post_norm_block(p, x, heads, activation):
    x = layer_norm(p["LayerNorm_0"], x + linear(p["output"], self_attention(p["SelfAttention_0"], x, heads)))
    return layer_norm(p["LayerNorm_1"], x + linear(p["outer"], activation(linear(p["inner"], x))))


def test_pooling():
    assert_vector(encoded("sum_pooling")[0], X.sum(0))
    assert_vector(encoded("mean_pooling", event_form="sum")[0], V.sum(1).mean(0))


@pytest.mark.parametrize(
    ("mode", "weights"),
    [("", softmax), ("sigmoid", lambda s: sigmoid(s) / 2), ("sigmoid_softmax", lambda s: softmax(sigmoid(s) / 2))],
)
def test_autoattention(mode, weights):
    interest, p = encoded("autoattention", attention=mode)
    assert sum(leaf.size for leaf in jax.tree.leaves(p)) == 2 * 3 + 1
    expected = weights(p["attention"]["bias"] + pair_scores(p["attention"]["pairs"]))
    np.testing.assert_allclose(interest.attention[0], expected, atol=1e-5)
    assert_vector(interest, expected @ X)
    assert interest.loss == pytest.approx(1e-4 * np.square(p["attention"]["pairs"]).sum())


def test_fixed_pairs_and_recency():
    assert_vector(encoded("dot_product")[0], softmax(pair_scores(np.ones((2, 3)))) @ X)
    interest, p = encoded("cfi", recency=1.0)
    assert_vector(interest, softmax(pair_scores(np.eye(2, 3)) - p["recency"] * np.log([5, 4, 3, 2, 1])) @ X)


@pytest.mark.parametrize(("name", "query"), [("maf_s", E.sum(0)), ("maf_c", E.ravel())])
def test_maf(name, query):
    interest, p = encoded(name)
    first = {"kernel": np.vstack([p["query"]["kernel"], p["event"]["kernel"]]), "bias": p["query"]["bias"]}
    scores = sigmoid_mlp(p["MLP_0"], linear(first, np.array([np.concatenate([query, v]) for v in V.sum(1)])))
    assert_vector(interest, softmax(scores) @ V.sum(1))


def test_din_and_its_variants():
    interest, p = encoded("din")
    assert_vector(interest, unit_scores("din", p, X) @ X)
    interest, p = encoded("din_plus", attention="softmax")
    assert_vector(interest, softmax(unit_scores("plus", p, V.sum(1))) @ V.sum(1))
    interest, p = encoded("din_outer")
    p, products = p["ActivationUnit_0"], np.array([np.outer(E[:2].sum(0), v).ravel() for v in V.sum(1)])
    assert_vector(interest, dice_mlp(p["MLP_0"], linear(p, products)) @ V.sum(1))


@pytest.mark.parametrize("unit", ["din", "dot_product", "autoattention"])
def test_dien(unit):
    interest, p = encoded("dien" if unit == "din" else f"dien_{unit}")
    events, negatives = (X, NEGATIVES.reshape(5, 8)) if unit == "din" else (V.sum(1), NEGATIVES.sum(1))
    states = gru(p["extractor"], events, np.ones(5))
    assert_vector(interest, gru(p["evolution"], states, softmax(unit_scores(unit, p, states)))[-1])
    real, sampled = (
        sigmoid(sigmoid_mlp(p["auxiliary"], linear(p["state"], states[:-1]) + linear(p["next"], following[1:])))
        for following in (events, negatives)
    )
    assert interest.loss[0] == pytest.approx(-np.mean(np.log(real) + np.log(1 - sampled)), abs=1e-4)


@pytest.mark.parametrize(("unit", "heads"), [("din", 8), ("plus", 4), ("dot_product", 4), ("autoattention", 4)])
def test_dsin(unit, heads):
    interest, p = encoded("dsin" if unit == "din" else f"dsin_{unit}")
    sessions = []
    for k, x in enumerate(np.split(X if unit == "din" else V.sum(1), [2]), -2):
        x = x + p["session_bias"][0, k] + p["event_bias"][0, 0, -len(x) :] + p["unit_bias"][0, 0]
        y = x + self_attention(p["SelfAttention_0"], x, heads)
        sessions.append((y + linear(p["outer"], np.maximum(linear(p["inner"], y), 0))).mean(0))
    sessions = np.array(sessions)

    def stacked(first, x):
        return np.array(list(lstm(p[f"LSTM_{first + 1}"], np.array(list(lstm(p[f"LSTM_{first}"], x))))))

    states = (stacked(0, sessions) + stacked(2, sessions[::-1])[::-1]) / 2
    pooled = [softmax(unit_scores(unit, p, keys, number)) @ keys for number, keys in enumerate([sessions, states])]
    assert_vector(interest, np.concatenate(pooled))


def test_gru4rec():
    interest, p = encoded("gru4rec")
    assert_vector(interest, gru(p["GRU_0"], X, np.ones(5))[-1])


def test_sasrec():
    interest, p = encoded("sasrec")
    x = X + p["positions"][-5:]
    for b in (p["Block_0"], p["Block_1"]):
        x = x + linear(b["output"], self_attention(b["SelfAttention_0"], layer_norm(b["LayerNorm_0"], x), 1, True))
        x = x + linear(b["outer"], np.maximum(linear(b["inner"], layer_norm(b["LayerNorm_1"], x)), 0))
    assert_vector(interest, layer_norm(p["LayerNorm_0"], x)[-1])


def test_bert4rec():
    interest, p = encoded("bert4rec")
    x = np.vstack([X, p["token"]]) + p["positions"][-6:]
    for block in (p["Block_0"], p["Block_1"]):
        x = post_norm_block(block, x, 2, lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))))
    assert_vector(interest, x[-1])


def test_bst():
    interest, p = encoded("bst")
    x = np.hstack([np.vstack([X, Q]), p["positions"][-6:]])
    assert_vector(interest, post_norm_block(p["Block_0"], x, 4, lambda x: np.maximum(x, 0.01 * x)).mean(0))
