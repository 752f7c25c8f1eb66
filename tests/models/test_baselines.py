"""Each baseline against its formula, written out in NumPy for one row."""

import itertools

import jax
import numpy as np
import pytest
from scipy.special import expit as sigmoid

from gainjax.layers.context import Context
from gainjax.models import Inputs
from gainjax.schema import Field, Schema
from tests.helpers import small_trainer

SCHEMA = Schema(tuple(Field(name, 5) for name in "abc"))
RNG = np.random.default_rng(0)
E, OTHER, W = RNG.normal(size=(3, 3)), RNG.normal(size=(3, 3)), RNG.normal(size=(3, 1))
X = E.ravel()
PAIRS = np.array([a @ b for a, b in itertools.combinations(E, 2)])


def output_of(name, rows=None, train=False, **changes):
    """The output, and the random parameters that gave it."""
    changes = {"batch_norm": False, "second_batch_norm": False, "second_hidden": (4,)} | changes
    model = small_trainer(SCHEMA, model__name=name, **{f"model__{k}": v for k, v in changes.items()}).network.model
    rows = {"embedding": E, "linear": W} | (rows or {})
    inputs, rng = Inputs({table: own[None] for table, own in rows.items()}, np.zeros((1, 0))), np.random.default_rng(1)
    shapes = jax.eval_shape(model.init, jax.random.key(0), inputs, Context.whole(1))
    variables = jax.tree.map(lambda leaf: np.ones(leaf.shape), shapes)  # a mean and a variance of 1
    variables["params"] = jax.tree.map(lambda leaf: 0.4 * rng.normal(size=leaf.shape), shapes["params"])
    with jax.default_matmul_precision("highest"):
        output = jax.jit(model.apply)(variables, inputs, Context.whole(1, train), rngs={"noise": jax.random.key(0)})
    return output, variables["params"]


def assert_logit(output, expected):
    assert output.logit[0] == pytest.approx(np.ravel(expected).item(), abs=1e-4, rel=1e-4)


def linear(p, x):
    return x @ p["kernel"] + p.get("bias", 0)


def tower(p, x):
    return np.maximum(linear(p["Dense_0"], x), 0)


def mlp(p, x):
    return linear(p["Dense_1"], tower(p, x))


def test_lr_and_fm():
    output, p = output_of("lr", {"embedding": W})
    assert_logit(output, p["bias"] + W.sum())
    output, p = output_of("fm")
    assert_logit(output, p["bias"] + W.sum() + PAIRS.sum())
    output, p = output_of("fm", crosses=[("a", "b"), ("a", "b", "c")])
    assert_logit(output, p["bias"] + W.sum() + PAIRS.sum() + E.prod(0).sum())


@pytest.mark.parametrize(
    ("name", "shallow", "deep"),
    [("dnn", 0, X), ("wide_deep", W.sum(), X), ("deepfm", W.sum() + PAIRS.sum(), X), ("ipnn", 0, np.append(X, PAIRS))],
)
def test_an_mlp_beside_a_shallow_part(name, shallow, deep):
    output, p = output_of(name)
    assert_logit(output, shallow + mlp(p["MLP_0"], deep))


@pytest.mark.parametrize("name", ["dcn", "dcnv2"])
def test_cross_networks(name):
    (output, p), x = output_of(name, cross_layers=2), X
    for layer in ("cross_0", "cross_1"):
        x = x + X * linear(p[layer], x) + (p[f"{layer}_bias"][0] if name == "dcn" else 0)
    assert_logit(output, linear(p["head"], np.append(x, tower(p["MLP_0"], X))))


def test_xdeepfm():
    (output, p), maps, sums = output_of("xdeepfm", cross_maps=(4, 2)), E, []
    for layer in (1, 2):
        kernel = p[f"kernel_{layer}"].reshape(3, len(maps), -1)
        maps = p[f"bias_{layer}"].T + np.einsum("ijh,id,jd->hd", kernel, E, maps)
        sums.extend(maps.sum(1))
    assert_logit(output, W.sum() + linear(p["head"], np.array(sums)) + mlp(p["MLP_0"], X))


def test_afn_plus():
    def norm(p, x):
        return p["scale"][:, None] * (x - 1) / np.sqrt(1 + 1e-5) + p["shift"][:, None]

    output, p = output_of("afn_plus", {"second": OTHER}, log_neurons=5)
    y = norm(p["BatchNorm_0"], np.exp(p["exponents"]["kernel"].T @ norm(p["BatchNorm_1"], np.log(np.abs(E)))))
    assert_logit(output, linear(p["head"], np.append(mlp(p["MLP_0"], y.T.ravel()), mlp(p["MLP_1"], OTHER.ravel()))))


def test_finalmlp():
    output, p = output_of("finalmlp", {"first": OTHER[:2]}, first_context=("c", "a"), chunks=2)
    first, second = (
        tower(p[name], 2 * sigmoid(linear(p[f"{stream}_gate_output"], tower(p[f"{stream}_gate"], context))) * X)
        for name, stream, context in [
            ("MLP_0", "first", OTHER[:2].ravel()),
            ("MLP_1", "second", p["second_context"][0]),
        ]
    )
    fused = sum(a @ w @ b for a, w, b in zip(np.split(first, 2), p["fusion"], np.split(second, 2), strict=True))
    assert_logit(output, linear(p["first_head"], first) + linear(p["second_head"], second) + fused)


def test_qnn():
    (output, p), x = output_of("qnn", cross_layers=2), X
    for layer in ("MLP_0", "MLP_1"):
        x = x + x * sum(np.split(tower(p["Quadratic_0"][layer], x), 4))
    assert_logit(output, linear(p["Quadratic_0"]["Dense_0"], x))
    # Two passes that differ cost more than twice the entropy of their mean, and two that agree just that.
    for dropout, differ in ((0.3, True), (1e-9, False)):
        output = output_of("qnn", {"embedding": E / 9}, train=True, dropout=dropout)[0]
        mean = sigmoid(output.logit[0])
        assert (abs(output.loss[0] + 2 * (mean * np.log(mean) + (1 - mean) * np.log(1 - mean))) > 1e-5) == differ
