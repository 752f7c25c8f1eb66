import hashlib
import http.client
import logging
import shutil
import time
import urllib.error
import urllib.request
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple

import rich.console
import rich.progress

from gainjax import storage
from gainjax.errors import UserError, require_known

HOST = "https://huggingface.co/datasets/reczoo"
MOST_BYTES = 50 * 10**9  # of an archive or a file; the largest real one has about a fifth of that
TIMEOUT_SECONDS = 60
RETRY_DELAYS_SECONDS = (1, 2, 4, 8, 16)  # after consecutive attempts that make no progress

log = logging.getLogger(__name__)


class Dataset(NamedTuple):
    name: str
    md5: dict[str, str]


# The BARS benchmark's splits (Zhu et al., 2022), by preset, with the checksums that it publishes.
DATASETS = {
    "avazu": Dataset(
        "Avazu_x4",
        {
            "train.csv": "de3a27264cdabf66adf09df82328ccaa",
            "valid.csv": "33232931d84d6452d3f956e936cab2c9",
            "test.csv": "3ebb774a9ca74d05919b84a3d402986d",
        },
    ),
    "criteo": Dataset(
        "Criteo_x4",
        {
            "train.csv": "4a53bb7cbc0e4ee25f9d6a73ed824b1a",
            "valid.csv": "fba5428b22895016e790e2dec623cb56",
            "test.csv": "cfc37da0d75c4d2d8778e76997df2976",
        },
    ),
    "frappe": Dataset(
        "Frappe_x1",
        {
            "train.csv": "ba7306e6c4fc19dd2cd84f2f0596d158",
            "valid.csv": "88d51bf2173505436d3a8f78f2a59da8",
            "test.csv": "3470f6d32713dc5f7715f198ca7c612a",
        },
    ),
    "taobao": Dataset(
        "TaobaoAd_x1", {"train.csv": "eaabfc8629f23519b04593e26c7522fc", "test.csv": "f5ae6197e52385496d46e2867c1c8da1"}
    ),
    "amazon": Dataset(
        "AmazonElectronics_x1",
        {"train.csv": "e9bf80b92985e463db18fdc753d347b5", "test.csv": "57a20e82fe736dd495f2eaf0669bf6d0"},
    ),
}


def download(dataset: str, output: str | Path = "data", mirror: str = HOST) -> dict[str, Any]:
    """Fetch a preset's BARS splits into a folder within `output`, which appears only when all are there and right."""
    preset = next((key for key, own in DATASETS.items() if dataset.lower() in (key, own.name.lower())), dataset)
    require_known("data set", preset, DATASETS)
    if not mirror.startswith(("https://", "http://")):
        raise UserError(f"--mirror must start with https:// or http://, not {mirror!r}")
    name, checksums = DATASETS[preset]
    folder = storage.parse_output_path(output) / name
    if not folder.exists():
        with storage.new_folder(folder) as draft:
            _download_file(f"{mirror.rstrip('/')}/{name}/resolve/main/{name}.zip", draft / "archive.zip")
            _unpack(draft / "archive.zip", checksums)
            if wrong := _first_wrong(draft, checksums):
                raise UserError(f"{wrong} of {name} does not have its published checksum; nothing was kept")
    elif wrong := _first_wrong(folder, checksums):
        raise UserError(f"{folder} exists, but its {wrong} is not the published one; move that folder away")
    log.info(
        "The data has its publisher's terms. Train with: gainjax --config %s --config.data.path=%s", preset, folder
    )
    return {"folder": str(folder), "files": list(checksums)}


def _download_file(url: str, file: Path) -> None:
    """Downloads `url` to `file`, and resumes after a dropped connection or a server error."""
    bar = rich.progress.Progress(
        *(rich.progress.BarColumn(), rich.progress.DownloadColumn(), rich.progress.TimeRemainingColumn()),
        console=rich.console.Console(stderr=True),
        transient=True,
    )
    log.info("Fetching %s …", url)
    task, max_offset, delays = bar.add_task("", total=None), 0, iter(RETRY_DELAYS_SECONDS)
    with file.open("wb") as stream, bar:
        while True:
            try:
                return _download_remainder(url, stream, bar, task)
            except (OSError, http.client.HTTPException) as error:
                if stream.tell() > max_offset:
                    max_offset, delays = stream.tell(), iter(RETRY_DELAYS_SECONDS)
                is_permanent = isinstance(error, urllib.error.HTTPError) and error.code < 500 and error.code != 429
                if is_permanent or (delay := next(delays, None)) is None:
                    raise UserError(f"cannot fetch {url}: {error}") from None
                log.warning("Retrying from byte %s in %d s: %s", f"{stream.tell():,}", delay, error)
                time.sleep(delay)


def _download_remainder(url: str, stream: BinaryIO, bar: rich.progress.Progress, task: rich.progress.TaskID) -> None:
    """Appends the bytes of `url` from the offset of `stream`, or rewrites it if the server ignores the range."""
    request = urllib.request.Request(url, headers={"Range": f"bytes={stream.tell()}-"} if stream.tell() else {})
    with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
        if response.status != http.HTTPStatus.PARTIAL_CONTENT:
            stream.seek(0)
            stream.truncate()
        bar.update(task, completed=stream.tell(), total=response.length and stream.tell() + response.length)
        while part := response.read(1 << 20):
            bar.advance(task, stream.write(part))
            if stream.tell() + (response.length or 0) > MOST_BYTES:
                raise UserError(f"{url} is over the limit of {MOST_BYTES:,} bytes")
        if response.length:
            raise ConnectionError(f"the connection was closed {response.length:,} bytes before the end")


def _unpack(archive: Path, names: dict[str, str]) -> None:
    """Only the expected files, and under our own names, so no path within the archive is ever used."""
    try:
        with zipfile.ZipFile(archive) as zipped:
            members = {PurePosixPath(member.filename).name: member for member in zipped.infolist()}
            for name in names:
                if name not in members or members[name].file_size > MOST_BYTES:
                    raise UserError(f"the archive has no {name} of under {MOST_BYTES:,} bytes")
                with zipped.open(members[name]) as source, archive.with_name(name).open("wb") as target:
                    shutil.copyfileobj(source, target, 1 << 20)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UserError(f"the download is not a sound zip file: {error}") from None
    archive.unlink()


def _first_wrong(folder: Path, checksums: dict[str, str]) -> str | None:
    for name, expected in checksums.items():
        if not (folder / name).is_file():
            return name
        with (folder / name).open("rb") as stream:
            if hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() != expected:
                return name
    return None
