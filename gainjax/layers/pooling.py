"""From table rows to one embedding per field."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from gainjax.schema import Schema


def pool_fields(schema: Schema, rows: jax.Array, values: jax.Array, names: Sequence[str] = ()) -> jax.Array:
    """`e_i = Σ_c value_c · row_c` over the columns of field i: [B, id columns, d] → [B, fields, d].

    `names` are the fields that `rows` has, if not all.
    """
    fields = schema.select_fields(names).fields or schema.fields
    if not any(field.scaled for field in fields):
        return rows
    pooled, used = [], 0
    # Neighbouring plain fields pass in one piece, and so do numbers, which keeps the program small.
    for (is_scaled, is_list), group in itertools.groupby(fields, lambda field: (field.scaled, field.width > 1)):
        for part in [[field] for field in group] if is_list else [list(group)]:
            own = rows[:, used : used + sum(field.width for field in part)]
            used += own.shape[1]
            if is_scaled:
                columns = np.concatenate([schema.value_range(field.name) for field in part])
                is_run = (np.diff(columns) == 1).all()
                own = own * values[:, slice(columns[0], columns[-1] + 1) if is_run else columns, None]
                own = own.sum(1, keepdims=True) if is_list else own
            pooled.append(own)
    return jnp.concatenate(pooled, 1)
