from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gainjax.commands.scoring_setup import set_up_scoring
from gainjax.errors import UserError
from gainjax.exported import open_trained
from gainjax.run import Run


@set_up_scoring()
def evaluate(
    workdir: str | Path,
    input: str | Path | None = None,
    events: str | Path | None = None,
    side_tables: Mapping[str, str | Path] | None = None,
) -> dict[str, Any]:
    """The best checkpoint's metrics on the raw labelled `input`, or else on the run's own test split.

    `events` and `side_tables`, by name, are newer than those that the run keeps.
    """
    if input is not None:
        trained = open_trained(workdir)
        encoder, sources = trained.reader(input, events, side_tables)
        return trained.evaluate_raw(encoder, sources.splits["input"])
    if events or side_tables:
        raise UserError("newer events and side tables need --input, since the run's own splits are encoded already")
    run = Run(workdir)
    return run.evaluate(run.held_out[-1])
