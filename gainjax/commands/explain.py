from pathlib import Path
from typing import Any

from gainjax.commands.scoring_setup import set_up_scoring
from gainjax.explanation import write_explanation
from gainjax.run import Run


@set_up_scoring()
def explain(workdir: str | Path) -> dict[str, Any]:
    """Measure on the validation split what the run has learned. Writes and returns `explain.json`, and the report."""
    return write_explanation(Run(workdir))
