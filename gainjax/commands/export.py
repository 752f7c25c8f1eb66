from pathlib import Path
from typing import Any

import numpy as np

from gainjax import storage
from gainjax.commands.scoring_setup import set_up_scoring
from gainjax.data.stored import StoredRows
from gainjax.errors import UserError
from gainjax.exported import Export, write_export
from gainjax.metrics import probabilities
from gainjax.run import Run

CHECKED_ROWS = 2000
TOLERANCE = 1e-5


@set_up_scoring()
def export(workdir: str | Path, output: str | Path) -> dict[str, Any]:
    """Write a folder that `predict`, `evaluate` and `serve` take in the place of the run.

    It appears only if its probabilities for validation rows are those of the run.
    """
    output, run = storage.parse_output_path(output), Run(workdir)
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise UserError(f"{output} exists; delete it, or choose another --output")
    rows = StoredRows(run.folder / "valid.arrow")[:CHECKED_ROWS]
    run.load_into_memory()
    with storage.new_folder(output) as draft:
        write_export(run, draft)
        ours, theirs = (probabilities(own.scorer(own.weights, rows)) for own in (Export(draft), run))
        difference = float(np.abs(ours - theirs).max())
        if not difference <= TOLERANCE:
            raise UserError(f"the export's probabilities differ from the run's by {difference:.2g}, so none is written")
    return {"output": str(output), "checked_rows": len(rows), "largest_difference": difference}
