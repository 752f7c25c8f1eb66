"""Linen layers that know nothing of files, optimisers or devices. These can go into any Flax model."""

from gainjax.layers.context import Context
from gainjax.layers.cross import Cross
from gainjax.layers.field_pairs import FieldPairAttention
from gainjax.layers.gates import Gates
from gainjax.layers.pruning import Pruning

__all__ = ["Context", "Cross", "FieldPairAttention", "Gates", "Pruning"]
