from pathlib import Path
from typing import Any

from gainjax.commands.scoring_setup import set_up_scoring
from gainjax.data.files import file_format
from gainjax.data.writing import write_table
from gainjax.embedding_files import first_rows, keyed_rows
from gainjax.errors import UserError
from gainjax.run import Run
from gainjax.storage import parse_output_path


@set_up_scoring()
def embeddings(workdir: str | Path, output: str | Path) -> dict[str, Any]:
    """Write each raw value's embedding as Parquet, which `model.embeddings_from` reads."""
    output, run = parse_output_path(output), Run(workdir)
    run.require_safe_output(output)
    if file_format(output) != "parquet":
        raise UserError(f"cannot write {output}: name a .parquet file")
    if not (fields := first_rows(run.encoder)):
        raise UserError(f"{workdir} has only numbers and hashed fields, whose embeddings belong to no raw value")
    write_table(output, keyed_rows(run.encoder, run.network.devices.fetched(run.weights.tables["embedding"])))
    return {"output": str(output), "width": run.config.model.dim, "fields": list(fields)}
