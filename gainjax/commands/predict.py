from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from gainjax.commands.scoring_setup import set_up_scoring
from gainjax.data.files import file_format
from gainjax.data.reading import decoded
from gainjax.data.writing import format_column, write_table
from gainjax.errors import UserError
from gainjax.exported import open_trained
from gainjax.metrics import probabilities
from gainjax.storage import parse_output_path
from gainjax.training.scoring import UnknownShares


@set_up_scoring()
def predict(
    workdir: str | Path,
    input: str | Path,
    output: str | Path,
    keep: Sequence[str] = (),
    events: str | Path | None = None,
    side_tables: Mapping[str, str | Path] | None = None,
) -> dict[str, Any]:
    """Write the columns `keep` and `probability` for each raw row of `input`, in order.

    `events` and `side_tables`, by name, are newer than those that the run keeps.
    Returns the number of `rows`, and each field's share of `unknown` values.
    """
    output, run = parse_output_path(output), open_trained(workdir)
    encoder, sources = run.reader(input, events, side_tables)
    keep = [keep] if isinstance(keep, str) else list(dict.fromkeys(keep))
    run.require_safe_output(output, [file for _, file in sources.roles()])
    if "probability" in keep:
        raise UserError("cannot keep a column named 'probability', which is the name of the result")
    unknown, total = UnknownShares(run.encoder.schema), 0

    def scored() -> Iterator[pa.RecordBatch]:
        nonlocal total
        for chunk, rows in encoder.read_features(sources.splits["input"], keep):
            unknown.add(rows)
            total += len(rows)
            is_json = isinstance(chunk.file, Path) and file_format(chunk.file) == "json"  # its types vary by chunk
            kept = {name: (format_column if is_json else decoded)(chunk.raw[name]) for name in keep}
            yield pa.record_batch(kept | {"probability": probabilities(run.scorer(run.weights, rows))})

    write_table(output, scored(), pa.schema(dict.fromkeys(keep, pa.string()) | {"probability": pa.float64()}))
    run.warn_of_unknown(unknown.shares())
    return {"output": str(output), "rows": total, "unknown": unknown.shares()}
