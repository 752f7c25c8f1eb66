"""The benchmark workloads: the papers' shapes, with the public data sets' vocabulary sizes.

Vocabulary sizes are those of the BARS splits Avazu_x4 (min count 2), Criteo_x4 (min count 10),
Frappe_x1 and TaobaoAd_x1. Ids are synthetic: rank r of a field has probability close to 1/r.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Tabular:
    vocab: tuple[int, ...]
    train_rows: int
    batch: int
    dim: int
    hidden: tuple[int, ...]
    orders: tuple[tuple[int, int], ...]  # (order, number of units)
    dropout: float
    l2: float

    @property
    def unit_orders(self) -> np.ndarray:
        return np.repeat([k for k, _ in self.orders], [n for _, n in self.orders])


@dataclass(frozen=True)
class Sequential:
    vocab: tuple[int, ...]
    behaviour_fields: tuple[int, ...]  # indexes into vocab: a history shares that field's table
    train_rows: int
    batch: int
    dim: int
    history: int
    hidden: tuple[int, ...]


TABULAR = {
    "avazu": Tabular(
        vocab=(
            26,
            9,
            9,
            4051,
            5461,
            27,
            6545,
            400,
            33,
            820509,
            2903322,
            7259,
            7,
            6,
            2556,
            10,
            11,
            434,
            6,
            70,
            173,
            62,
            9,
            4,
        ),
        train_rows=32_343_172,
        batch=10_000,
        dim=16,
        hidden=(768, 384, 384),
        orders=((5, 10), (6, 10), (8, 10), (10, 10)),
        dropout=0.0,
        l2=1e-8,
    ),
    "criteo": Tabular(
        vocab=(
            44,
            99,
            122,
            41,
            220,
            112,
            80,
            69,
            92,
            6,
            27,
            37,
            72,
            1446,
            554,
            157339,
            117822,
            306,
            18,
            11882,
            630,
            5,
            39530,
            5131,
            156656,
            3176,
            28,
            11043,
            148913,
            12,
            4560,
            2003,
            5,
            154564,
            18,
            17,
            53031,
            82,
            40955,
        ),
        train_rows=36_672_493,
        batch=5_000,
        dim=16,
        hidden=(1248, 624, 624),
        orders=((6, 4), (7, 26), (8, 6), (9, 4)),
        dropout=0.2,
        l2=1e-5,
    ),
    "frappe": Tabular(
        vocab=(958, 4083, 8, 8, 3, 4, 3, 10, 81, 234),
        train_rows=202_027,
        batch=1_000,
        dim=10,
        hidden=(200, 100, 100),
        orders=((2, 10), (3, 20), (4, 10)),
        dropout=0.0,
        l2=0.05,
    ),
}

TAOBAO = Sequential(
    vocab=(403958, 246851, 4, 99, 15, 4, 9, 6, 5, 4, 7, 191771, 132136, 11330, 308870),
    behaviour_fields=(13, 14),
    train_rows=21_929_911,
    batch=4096,
    dim=64,
    history=50,
    hidden=(200, 80),
)
ALL: dict[str, Tabular | Sequential] = {**TABULAR, "taobao": TAOBAO}


def skewed_ids(rng: np.random.Generator, vocab: int, shape: tuple[int, ...]) -> np.ndarray:
    """Ids in [0, vocab), log-uniform in rank."""
    return np.minimum((vocab + 1.0) ** rng.random(shape) - 1, vocab - 1).astype(np.int32)


def tabular_rows(vocab: tuple[int, ...], rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Per-field ids [rows, fields] and 0/1 labels, for timing only: the labels are noise."""
    rng = np.random.default_rng(seed)
    ids = np.stack([skewed_ids(rng, v, (rows,)) for v in vocab], axis=1)
    return ids, (rng.random(rows) < 0.2).astype(np.float32)


def histories(work: Sequential, rows: int, seed: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Per-field ids [rows, history, behaviour fields] and each row's length."""
    rng = np.random.default_rng(seed)
    shape = (rows, work.history)
    ids = np.stack([skewed_ids(rng, work.vocab[f], shape) for f in work.behaviour_fields], axis=-1)
    return ids, np.minimum(rng.integers(0, 2 * work.history, rows), work.history).astype(np.int32)


def offsets(vocab: tuple[int, ...]) -> np.ndarray:
    """Where each field starts in one table that holds them all."""
    return np.cumsum((0, *vocab[:-1])).astype(np.int32)
