"""Hive partition columns, whose values are in directory names such as `country=DE`."""

import itertools
import os
import re
import urllib.parse
from pathlib import Path

import pyarrow as pa

PARTITION_DIRECTORY = re.compile(r"[^=]+=[^=]*")


def read_partition_values(file: Path) -> dict[str, str | None]:
    """Returns the column values in the consecutive `key=value` directories directly above `file`, as text."""
    parent_names = reversed(Path(os.path.abspath(file)).parent.parts)  # noqa: PTH100  (must not resolve symlinks)
    segments = list(itertools.takewhile(PARTITION_DIRECTORY.fullmatch, parent_names))[::-1]
    if not segments:
        return {}
    import pyarrow.dataset  # slow to import

    schema = pa.schema({urllib.parse.unquote(segment.partition("=")[0]): pa.string() for segment in segments})
    expression = pyarrow.dataset.HivePartitioning(schema).parse("/".join([*segments, ""]))
    return dict.fromkeys(schema.names) | pyarrow.dataset.get_partition_keys(expression)
