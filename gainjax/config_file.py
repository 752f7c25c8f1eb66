"""Writing a config as the Python file that a user would have written."""

import dataclasses
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from gainjax import storage
from gainjax.config import default_config, flat_items
from gainjax.errors import UserError

SECTIONS = ("seed", "data", "model", "train", "parallel")


def write_config(
    file: Path,
    config: ConfigDict,
    heading: list[str],
    notes: Mapping[Any, str],
    earlier: str = "",
    optional_fields: Mapping[Any, str] | None = None,
) -> str:
    """The keys that differ from the defaults or have one of the `notes`, which are by key or by field.

    Returns the text. It replaces only itself or the text `earlier`. Each of `optional_fields` is written as a comment
    with its reason, and becomes a field when it is uncommented.
    """
    optional_fields = optional_fields or {}
    defaults, lines = dict(flat_items(default_config())), []
    settings = {key: value for key, value in flat_items(config) if value != defaults[key] or key in notes}
    for key in sorted(settings, key=_place):
        if key in ("data.fields", "data.side_tables"):
            items = [f"    {_call(item)},{_comment(notes.get(item))}" for item in settings[key]]
            if key == "data.fields":
                items += [f"    # {_call(item)},{_comment(reason)}" for item, reason in optional_fields.items()]
            lines += [f"config.{key} = (", *items, ")"]
        else:
            lines.append(f"config.{key} = {settings[key]!r}{_comment(notes.get(key))}")
    kinds = sorted({type(field).__name__ for field in (*config.data.fields, *optional_fields)})
    imports = [f"from gainjax.data.fields import {', '.join(kinds)}"]
    imports += ["from gainjax.data.recipe import SideTable"] * bool(config.data.side_tables)
    body = textwrap.indent("\n".join(["config = default_config()", *lines, "return config"]), "    ")
    # After a docstring, Python takes no comment for an encoding declaration (PEP 263), whatever paths it holds.
    top = '"""A gainjax config."""\n\n' + "".join(f"{_comment(line).strip() or '#'}\n" for line in heading)
    text = "\n".join([top, "from gainjax import default_config", *imports, "\n\ndef get_config():", body, ""])
    require_unchanged(file, text, earlier)
    storage.write_text(file, text)
    return text


def require_unchanged(file: Path, *texts: str) -> None:
    if file.exists() and file.read_bytes() not in map(str.encode, texts):
        raise UserError(f"{file} exists, and may hold your changes; delete it, or choose another --output")


def require_writable(file: Path) -> None:
    if file.suffix != ".py" or not file.parent.is_dir():
        raise UserError(f"cannot write {file}: name a .py file in a folder that exists")


def _place(key: str) -> tuple[int, int]:
    return SECTIONS.index(key.partition(".")[0]), {
        "data.path": 0,
        "data.label": 1,
        "data.fields": 3,
        "model.name": 0,
    }.get(key, 2)


def _call(item: Any) -> str:
    options = [field for field in dataclasses.fields(item)[1:] if getattr(item, field.name) != field.default]
    arguments = [repr(item.name), *(f"{field.name}={getattr(item, field.name)!r}" for field in options)]
    return f"{type(item).__name__}({', '.join(arguments)})"


def _comment(note: str | None) -> str:
    """A line break in a user's text would end the comment, and what follows would run."""
    return "  # " + "".join(letter if letter.isprintable() else " " for letter in note) if note else ""
