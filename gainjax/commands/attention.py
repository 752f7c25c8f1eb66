from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from gainjax.commands.scoring_setup import set_up_scoring
from gainjax.data.rows import Rows
from gainjax.errors import UserError
from gainjax.metrics import probabilities
from gainjax.run import Run
from gainjax.schema import ABSENT, UNKNOWN, history_name
from gainjax.training.scoring import Scorer


@set_up_scoring()
def attention(
    workdir: str | Path,
    input: str | Path,
    events: str | Path | None = None,
    side_tables: Mapping[str, str | Path] | None = None,
) -> pa.Table:
    """For each raw row of `input`: its `probability`, the `attention` weight of each event, and those events.

    The events are a list `NAME_history` per behaviour, oldest first, with null for an unknown or a hashed value.
    """
    run = Run(workdir)
    window = run.network.window
    if window is None:
        raise UserError(f"{workdir} was trained without histories")
    encoder, sources = run.reader(input, events, side_tables)
    scorer = Scorer(run.network, lambda output: (output.logit, output.interest and output.interest.attention))

    def described(rows: Rows) -> pa.Table:
        logits, weights = scorer(run.weights, rows)
        if weights is None:
            raise UserError(f"the encoder {run.config.model.encoder} gives events no weights")
        ids = rows.history(window)
        present = ids[..., 0] != ABSENT
        members = {"attention": pa.array(weights[present])}
        for name, own in zip(window.behaviours, ids[present].T, strict=True):
            tokens = encoder.learned[name]
            members[history_name(name)] = tokens.take(pa.array(own - 1, mask=(own == UNKNOWN) | (not len(tokens))))
        offsets = np.append(0, present.sum(1).cumsum())
        lists = {name: pa.ListArray.from_arrays(offsets, own) for name, own in members.items()}
        return pa.table({"probability": probabilities(logits)} | lists)

    parts = [described(rows) for _, rows in encoder.read_features(sources.splits["input"])]
    if not parts:
        raise UserError(f"{input} has no rows")
    return pa.concat_tables(parts)
