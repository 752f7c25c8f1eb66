"""A model of your own, with every command. Its exports open without this file.

python examples/own_model.py --config frappe --config.model.name=squares
"""

import sys

import flax.linen as nn

from gainjax import models
from gainjax.main import main


class Squares(models.Model):
    def predict(self, embeddings, inputs, context):  # [rows, fields, width]
        x = embeddings.reshape(len(embeddings), -1)
        return models.Output(self.deep_module()(x, context) + nn.Dense(1)(x * x)[:, 0])


models.register("squares", Squares)
if __name__ == "__main__":
    sys.exit(main())
