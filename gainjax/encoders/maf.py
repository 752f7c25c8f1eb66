"""MAF, an MLP with all fields, as in the code released with Zheng et al., 2022."""

import flax.linen as nn

from gainjax.encoders.base import HistoryEncoder, Interest, Past
from gainjax.encoders.units import event_scores
from gainjax.layers.context import Context
from gainjax.layers.mlp import MLP, biased, dense

HIDDEN = (80, 40)


class MAF(HistoryEncoder):
    """Attention by `s_t = MLP([Σ_j e_j; v_t])`, or if `concatenated` by `s_t = MLP([e_1; …; e_M; v_t])`."""

    concatenated: bool = False

    @property
    def summed(self) -> bool:
        return True

    @nn.compact
    def __call__(self, past: Past, context: Context) -> Interest:
        query = past.queries.reshape(len(past.queries), -1) if self.concatenated else past.queries.sum(1)
        first = dense(HIDDEN[0], self.dtype, context, use_bias=False, name="event")(self.joined(past.events))
        first = biased(first, dense(HIDDEN[0], self.dtype, context, name="query")(query[:, None]))
        mlp = MLP(HIDDEN, batch_norm=False, dtype=self.dtype, activation="sigmoid", first_done=True)
        return self.attended(event_scores(mlp, first, past.present, context), past)
