"""Which files a path stands for, and in which order. Each file in a directory is read, rejected or logged."""

import functools
import glob
import json
import logging
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from gainjax.errors import UserError

COMPRESSIONS = (".gz", ".bz2", ".zst", ".lz4")
FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ""), "text"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".libsvm", ".svm", ".libfm"), "libsvm"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
}
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".xz", ".7z", ".rar")
UNSUPPORTED_FORMATS = {".xls": "Excel", ".xlsx": "Excel", ".orc": "ORC", ".avro": "Avro", ".vw": "Vowpal Wabbit"}
# These keep deleted and overwritten rows in their data files. Only their transaction logs say which rows are current.
TABLE_FORMAT_MARKERS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
DOCUMENT_NAME = re.compile(
    r"(readme|licen[sc]e|terms)(\.\w+)?|.*\.(md|rst|pdf|html|png|jpg|py|ipynb|sh|sql|ya?ml|toml|md5|sha256)", re.I
)
MAX_JSON_DOCUMENT_BYTES = 1 << 20
MAX_LOGGED_FILES = 10
SPLIT_WORDS = {"train": {"train", "training"}, "valid": {"valid", "validation", "val", "dev"}, "test": {"test"}}

log = logging.getLogger(__name__)


def uncompressed_name(file: Path) -> Path:
    return file.with_suffix("") if file.suffix.lower() in COMPRESSIONS else file


def file_format(file: Path) -> str:
    suffix = _get_format_suffix(file)
    if suffix in ARCHIVE_SUFFIXES:
        raise UserError(f"{file} is a {suffix} archive; unpack it")
    if suffix in UNSUPPORTED_FORMATS:
        raise UserError(f"{file}: the {UNSUPPORTED_FORMATS[suffix]} format is not supported; use CSV or Parquet")
    return FORMATS.get(suffix, "text")


def list_files(path: str | Path, without: Collection[Path] = ()) -> list[Path]:
    """A file, the matches of a glob, or a folder's data files, with `part-2` before `part-10`."""
    path = Path(path).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        files = _select_data_files(_list_directory(path, without))
    else:
        files = _expand_directories(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207  (may be absolute)
    if not files:
        raise UserError(f"{path}: " + ("the folder holds no data file" if path.is_dir() else "no such file or folder"))
    return _without_twins(files)


def matching(folder: Path, pattern: str) -> list[Path]:
    """The data files, if any, that a name or a glob stands for within `folder`."""
    path = folder / Path(pattern).expanduser()
    if path.exists():
        return list_files(path)
    matches = [folder / match for match in glob.glob(pattern, root_dir=folder, recursive=True)]  # noqa: PTH207
    return _without_twins(_select_data_files(_expand_directories(m for m in matches if not _is_hidden(m.name))))


def find_splits(path: str | Path, without: Collection[Path] = ()) -> dict[str, list[Path]]:
    """Files by split. Unless `path` is a folder with files or folders named after splits, all count as `train`."""
    directory = Path(path).expanduser()
    files = _list_directory(directory, without) if directory.is_dir() else []
    entries = {file: file.relative_to(directory).parts[0] for file in files}
    words = {file: set(re.split(r"[^a-z]+", entry.lower())) for file, entry in entries.items()}
    splits = {split: [file for file in files if words[file] & names] for split, names in SPLIT_WORDS.items()}
    split_files = [file for group in splits.values() for file in group if _has_data_suffix(file)]
    if not any(map(_has_data_suffix, splits["train"])):
        if held_out := [file for file in split_files if "=" not in entries[file]]:  # `arm=test` is a Hive partition
            raise UserError(f"{directory} holds {held_out[0].name} but no train file; name one, or give a glob")
        return {"train": list_files(path, without)}
    if len(split_files) > len(set(split_files)):
        ambiguous_file = max(split_files, key=split_files.count)
        raise UserError(f"{ambiguous_file} is named after two splits; rename it, or give its path")
    unassigned_files = set(files).difference(*splits.values())
    _log_skipped_files(filter(_has_data_suffix, unassigned_files), "not named after a split")
    _log_skipped_files((f for f in unassigned_files if not _has_data_suffix(f)), "not data", logging.INFO)
    splits = {split: _select_data_files(group) for split, group in splits.items()}
    train_suffixes = set(map(_get_format_suffix, splits["train"]))
    for split, group in splits.items():
        preferred_files = [file for file in group if _get_format_suffix(file) in train_suffixes]
        splits[split] = _without_twins(_drop_copies(group, preferred_files))
    return {split: group for split, group in splits.items() if group}


def _list_directory(directory: Path, excluded_files: Collection[Path] = ()) -> list[Path]:
    """Returns the files under `directory`, through symlinks, except for hidden ones and `excluded_files`."""
    hidden_files: list[Path] = []
    files, visited_directories = [], set()
    for parent, directory_names, file_names in os.walk(directory, onerror=_raise_listing_error, followlinks=True):
        if (real_parent := Path(parent).resolve()) in visited_directories:  # such as a symlink `latest`, or a cycle
            directory_names.clear()
            continue
        visited_directories.add(real_parent)
        for name in filter(_is_hidden, directory_names):
            hidden_files += Path(parent, name).rglob("*")
        directory_names[:] = sorted(name for name in directory_names if not _is_hidden(name))
        for file in (Path(parent, name) for name in file_names):
            if _is_hidden(file.name):
                hidden_files.append(file)
            elif not file.exists():
                raise UserError(f"{file} is a broken symlink; restore its target, or remove it")
            elif file.is_file() and file not in excluded_files:
                files.append(file)
    _reject_table_formats(files)
    hidden_data_files = (file for file in hidden_files if file.suffix and _has_data_suffix(file) and file.is_file())
    _log_skipped_files(hidden_data_files, "the name or its directory starts with '.' or '_'")
    return _in_order(files)


def _raise_listing_error(error: OSError) -> None:
    raise UserError(f"cannot list the directory {error.filename}: {error.strerror}") from None


def _expand_directories(paths: Iterable[Path]) -> list[Path]:
    """Returns the files among `paths`, and the data files under the directories among them."""
    files = set()
    for path in paths:
        if path.is_file():
            files.add(path)
        elif path.is_dir() and not _is_hidden(path.name):
            files.update(_select_data_files(_list_directory(path)))
    _reject_table_formats(files)
    return _in_order(files)


def _select_data_files(files: list[Path]) -> list[Path]:
    """Returns `files` without documents and copies. Raises a `UserError` for any other file of an unknown format."""
    has_other_format = any(_has_data_suffix(file) and file.suffix != ".json" for file in files)
    documents = {f for f in files if DOCUMENT_NAME.fullmatch(f.name) or (has_other_format and _is_json_document(f))}
    _log_skipped_files(documents, "not data", logging.INFO)
    files = [file for file in files if file not in documents]
    files = _drop_copies(files, list(filter(_has_data_suffix, files)))
    for file in files:
        if not _has_data_suffix(file):
            file_format(file)  # raises for a format that it can name
            raise UserError(
                f"{file} has the unknown suffix {_get_format_suffix(file)!r}; if it holds rows, rename it or select "
                "the data files with a glob, and otherwise move it"
            )
    return files


def _drop_copies(files: list[Path], preferred_files: list[Path]) -> list[Path]:
    """Returns `files` without those that differ from one of `preferred_files` only in their format suffixes."""
    base_paths = set(map(_strip_format_suffixes, preferred_files))
    copies = {file for file in set(files) - set(preferred_files) if _strip_format_suffixes(file) in base_paths}
    _log_skipped_files(copies, "a file of the same name in another format is read instead")
    return [file for file in files if file not in copies]


def _reject_table_formats(files: Iterable[Path]) -> None:
    for directory in {parent for path in {file.parent for file in files} for parent in (path / "_").resolve().parents}:
        for pattern, name in TABLE_FORMAT_MARKERS.items():
            if any(directory.glob(pattern)):
                raise UserError(
                    f"{directory} is a table in the {name} format, whose files include deleted rows; "
                    "export its current version to Parquet, or pass it as an Arrow table"
                )


def _log_skipped_files(files: Iterable[Path], reason: str, level: int = logging.WARNING) -> None:
    if paths := list(map(str, _in_order(files))):
        remainder = f" and {len(paths) - MAX_LOGGED_FILES:,} more" if len(paths) > MAX_LOGGED_FILES else ""
        _log_once(level, f"Skipping {', '.join(paths[:MAX_LOGGED_FILES])}{remainder}: {reason}.")


@functools.lru_cache(maxsize=64)
def _log_once(level: int, message: str) -> None:
    """Logs `message` unless it is a recent duplicate, since one command lists a directory several times."""
    log.log(level, "%s", message)


def _in_order(files: Iterable[Path]) -> list[Path]:
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(24), str(file)))


def _get_format_suffix(file: Path) -> str:
    return uncompressed_name(file).suffix.lower()


def _strip_format_suffixes(file: Path) -> Path:
    while file.suffix and file.suffix.lower() in (*FORMATS, *COMPRESSIONS, *ARCHIVE_SUFFIXES, *UNSUPPORTED_FORMATS):
        file = file.with_suffix("")
    return file


def _has_data_suffix(file: Path) -> bool:
    return _get_format_suffix(file) in FORMATS and not DOCUMENT_NAME.fullmatch(file.name)


def _is_hidden(name: str) -> bool:
    """Returns whether `name` is like `.git` or Spark's `_SUCCESS`. A partition column may start with `_`."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _is_json_document(file: Path) -> bool:
    """Returns whether `file` is a single JSON object, such as the metadata of a data set."""
    if file.suffix != ".json" or file.stat().st_size > MAX_JSON_DOCUMENT_BYTES:
        return False
    try:
        return isinstance(json.loads(file.read_bytes()), dict)
    except ValueError:
        return False


def _without_twins(files: list[Path]) -> list[Path]:
    """Refuse `a.csv` beside `a.csv.gz` or `a.parquet`: reading both would count each row twice."""
    seen: dict[Path, Path] = {}
    for file in files:
        twin = seen.setdefault(_strip_format_suffixes(file), file)
        if twin != file:
            raise UserError(f"{twin} and {file} look like the same rows twice; move one away")
    return files
