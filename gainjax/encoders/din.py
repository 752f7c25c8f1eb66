"""DIN (Zhou et al., "Deep Interest Network for Click-Through Rate Prediction", KDD 2018)."""

import flax.linen as nn

from gainjax.encoders.base import Interest, Past
from gainjax.encoders.units import WithUnit
from gainjax.layers.context import Context


class DIN(WithUnit):
    """`u = Σ_t s_t x_t`, with the unit's scores as they are."""

    @nn.compact
    def __call__(self, past: Past, context: Context) -> Interest:
        return self.attended(self.scores(self.joined(past.events), past.present, past, context), past, "raw")
