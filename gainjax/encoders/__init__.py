"""The encoders of a history, by name. `docs/histories.md` describes them."""

from collections.abc import Callable
from functools import partial

from gainjax.encoders.autoattention import AutoAttention, FixedPairs
from gainjax.encoders.base import HistoryEncoder
from gainjax.encoders.dien import DIEN
from gainjax.encoders.din import DIN
from gainjax.encoders.dsin import DSIN
from gainjax.encoders.gru4rec import GRU4Rec
from gainjax.encoders.maf import MAF
from gainjax.encoders.pooling import Pooling
from gainjax.encoders.transformers import BST, BERT4Rec, SASRec

ENCODERS: dict[str, Callable[..., HistoryEncoder]] = {
    "autoattention": AutoAttention,
    "autoattention_unpruned": partial(AutoAttention, keeps="all"),
    "autoattention_minus": partial(AutoAttention, keeps="one"),
    "dot_product": FixedPairs,
    "cfi": partial(FixedPairs, corresponding=True),
    "maf_s": MAF,
    "maf_c": partial(MAF, concatenated=True),
    "sum_pooling": Pooling,
    "mean_pooling": partial(Pooling, mean=True),
    "din": DIN,
    "din_outer": partial(DIN, unit="outer"),
    "din_plus": partial(DIN, unit="plus"),
    "dien": DIEN,
    "dien_dot_product": partial(DIEN, unit="dot_product"),
    "dien_autoattention": partial(DIEN, unit="autoattention"),
    "dsin": DSIN,
    "dsin_plus": partial(DSIN, unit="plus"),
    "dsin_dot_product": partial(DSIN, unit="dot_product"),
    "dsin_autoattention": partial(DSIN, unit="autoattention"),
    "gru4rec": GRU4Rec,
    "sasrec": SASRec,
    "bert4rec": BERT4Rec,
    "bst": BST,
}
