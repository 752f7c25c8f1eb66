"""GRU4Rec (Hidasi et al., 2016), trained on the click loss alone."""

import flax.linen as nn

from gainjax.encoders.base import HistoryEncoder, Interest, Past
from gainjax.layers.context import Context
from gainjax.layers.recurrent import GRU


class GRU4Rec(HistoryEncoder):
    """u is a GRU's last state."""

    @nn.compact
    def __call__(self, past: Past, context: Context) -> Interest:
        return Interest(GRU(self.dtype)(self.joined(past.events), past.present, context)[:, -1])
