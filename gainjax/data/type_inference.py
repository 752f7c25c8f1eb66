"""Decides the type of each column that a config uses, from the first training rows."""

import contextlib
import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path

from gainjax.data.column_types import ColumnType, infer_column_type, load_column_types
from gainjax.data.delimited import Dialect
from gainjax.data.reading import read_head
from gainjax.data.recipe import Recipe
from gainjax.data.sources import Sources
from gainjax.data.text import NO_TEXT_ERRORS

MAX_FILE_COUNT = 16  # that are opened to find a value of a column that is blank in the first


def infer_training_types(data_config: Recipe, sources: Sources) -> dict[str, ColumnType]:
    """Returns the type of each column in the impressions, or else in a side table. A warm start keeps the types."""
    dialect = dataclasses.replace(data_config.dialect, converters=data_config.create_converters({}))
    column_types = load_column_types(Path(data_config.earlier).expanduser()) if data_config.earlier else {}
    tables = [(sources.splits["train"], dialect, data_config.label)]
    side_dialect = dataclasses.replace(dialect, columns=())
    tables += [(sources.side_tables[table.name], side_dialect, table.key) for table in data_config.side_tables]
    for files, table_dialect, required_column in tables:
        inferred_types = infer_file_types(files, table_dialect, [required_column])
        column_types = inferred_types | {name: value for name, value in column_types.items() if value.kind}
    return {name: column_types.get(name, ColumnType()) for name in dialect.converters}


def infer_file_types(files: Sequence[Path], dialect: Dialect, required: Collection[str]) -> dict[str, ColumnType]:
    """Returns the types of those columns of `dialect.converters` that `files` have."""
    column_types: dict[str, ColumnType] = {}
    for chunk in filter(None, (read_head(file, dialect, required) for file in files[:MAX_FILE_COUNT])):
        for name, converter in dialect.converters.items():
            if name in chunk and not column_types.get(name, ColumnType()).kind:
                with contextlib.suppress(*NO_TEXT_ERRORS):  # reading the column reports it
                    column_types[name] = infer_column_type(chunk.raw[name], converter.separator)
        if all(column_type.kind for column_type in column_types.values()):
            break
    return column_types
