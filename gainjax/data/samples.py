"""Generated logs in the presets' raw formats, with planted interactions, so that nothing need be downloaded."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from gainjax import storage
from gainjax.data.history_samples import HISTORY_SAMPLES, PLANTED, World
from gainjax.errors import UserError, require_known

VERSION = 2

AVAZU_SIZES = {
    "hour": 240, "C1": 7, "banner_pos": 7, "site_id": 2000, "site_domain": 2500, "site_category": 25, "app_id": 2000,
    "app_domain": 200, "app_category": 30, "device_id": 50_000, "device_ip": 200_000, "device_model": 3000,
    "device_type": 5, "device_conn_type": 4, "C14": 1500, "C15": 8, "C16": 9, "C17": 400, "C18": 4, "C19": 66,
    "C20": 160, "C21": 60,
}  # fmt: skip
CRITEO_SIZES = {f"I{i}": 300 for i in range(1, 14)} | {f"C{i}": (5, 20, 500, 20_000)[i % 4] for i in range(1, 27)}
FRAPPE_SIZES = {
    "user": 950, "item": 4000, "daytime": 7, "weekday": 7, "isweekend": 2, "homework": 3, "cost": 2, "weather": 9,
    "country": 80, "city": 230,
}  # fmt: skip

Codes = Mapping[str, np.ndarray]

log = logging.getLogger(__name__)


def avazu_table(codes: Codes, labels: np.ndarray) -> pa.Table:
    columns = {"id": np.arange(len(labels), dtype=np.uint64) * 0x9E3779B97F4A7C15, "click": labels}
    for name, code in codes.items():
        is_number = name.startswith("C") or name in ("banner_pos", "device_type", "device_conn_type")
        columns[name] = code if is_number else _hexadecimal(code)
    return pa.table(columns | {"hour": 14102100 + codes["hour"] // 24 * 100 + codes["hour"] % 24})


def criteo_table(codes: Codes, labels: np.ndarray) -> pa.Table:
    columns = {name: code if name[0] == "I" else _hexadecimal(code) for name, code in codes.items()}
    gaps = {name: pa.array(np.asarray(columns[name]), mask=codes[name] == 1) for name in ("I1", "I3", "I12", "C22")}
    return pa.table({"label": labels} | columns | gaps)


def frappe_table(codes: Codes, labels: np.ndarray) -> pa.Table:
    starts = np.cumsum([0, *FRAPPE_SIZES.values()])
    return pa.table({"label": labels} | {name: code + starts[i] for i, (name, code) in enumerate(codes.items())})


class Sample(NamedTuple):
    file: str
    rows: int
    sizes: Mapping[str, int]
    planted: Sequence[tuple[str, ...]]
    table: Callable[[Codes, np.ndarray], pa.Table]
    periods: Mapping[str, int] = {}  # the effects of such a field depend on `code % period` alone


SAMPLES = {
    "avazu": Sample(
        "train.csv",
        1_000_000,
        AVAZU_SIZES,
        [("banner_pos", "site_category"), ("app_category", "C18"), ("device_type", "device_conn_type", "C15")],
        avazu_table,
        periods={"hour": 24},  # an effect per raw hour would be an interaction of the hour of day and the weekday
    ),
    "criteo": Sample(
        "train.txt", 200_000, CRITEO_SIZES, [("C1", "C4"), ("C5", "C9"), ("C8", "C12", "C13")], criteo_table
    ),
    "frappe": Sample(
        "train.csv",
        200_000,
        FRAPPE_SIZES,
        [("weather", "country"), ("weekday", "cost"), ("daytime", "isweekend", "homework")],
        frappe_table,
    ),
}


def generate_table(sample: Sample, row_count: int, seed: int, part_index: int) -> pa.Table:
    """Generates one part of a log in the sample's raw format. Parts can be generated concurrently.

    Ids are log-uniform in rank. The logit sums a small effect per field and a product per planted set.

    Args:
      seed: Determines the effect of each value, so all parts with one seed follow the same distribution.
      part_index: With `seed`, determines the rows. Avazu's `id` column is unique only within a part.
    """
    effect_rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0,)))
    row_rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(1, part_index)))
    codes = {
        name: ((size + 1.0) ** row_rng.random(row_count) - 1).astype(np.int32) for name, size in sample.sizes.items()
    }

    def draw_row_effects(name: str) -> np.ndarray:
        size = sample.sizes[name]
        return _draw_value_effects(size, sample.periods.get(name, size), effect_rng)[codes[name]]

    logit = -1.8 + sum(0.15 * draw_row_effects(name) for name in codes)
    for fields in sample.planted:
        logit += 0.6 * np.prod([draw_row_effects(name) + 0.4 for name in fields], axis=0)
    return sample.table(codes, (row_rng.logistic(size=row_count) < logit).astype(np.int8))


def _draw_value_effects(value_count: int, period: int, rng: np.random.Generator) -> np.ndarray:
    """Draws [value_count] effects with mean 0 and variance 1 under the log-uniform distribution of the codes."""
    effects = np.resize(rng.standard_normal(period), value_count)
    probabilities = np.log1p(1 / np.arange(1, value_count + 1))
    effects -= np.average(effects, weights=probabilities)
    return (effects / np.sqrt(np.average(np.square(effects), weights=probabilities))).astype(np.float32)


def write_sample(sample: Sample, file: Path, seed: int = 0) -> None:
    """Writes `sample.rows` generated rows to `file`, as a single part."""
    is_csv = file.suffix == ".csv"  # Criteo's raw file has tabs and no header
    options = pyarrow.csv.WriteOptions(include_header=is_csv, delimiter="," if is_csv else "\t", quoting_style="none")
    pyarrow.csv.write_csv(generate_table(sample, sample.rows, seed, part_index=0), file, options)


def warn_if_sample(path: str, name: str) -> None:
    """`path` and `name` are `data.path` and `data.sample`."""
    if not path and (name in SAMPLES or name in HISTORY_SAMPLES):
        log.warning(
            "SYNTHETIC DATA: a generated sample in the %s format, with this planted: %s.\n"
            "Its scores say nothing about the real data. To use that, add --config.data.path=FILE_OR_FOLDER",
            name.title(),
            ", ".join(" × ".join(members) for members in SAMPLES[name].planted) if name in SAMPLES else PLANTED,
        )


def sample_folder(name: str) -> Path:
    if not name:
        raise UserError("data.path is empty; set it in the config or with --config.data.path=FILE")
    require_known("data.sample", name, [*SAMPLES, *HISTORY_SAMPLES])
    sample = SAMPLES.get(name)

    def write(folder: Path) -> None:
        return write_sample(sample, folder / sample.file) if sample else HISTORY_SAMPLES[name](World(), folder)

    return storage.build_once(storage.cache_folder() / "samples" / f"{name}-{VERSION}", write)


def _hexadecimal(codes: np.ndarray) -> pa.Array:
    """Eight hexadecimal digits per code, like the hashed values in the public logs."""
    digits = ((np.arange(1, codes.max() + 2, dtype=np.uint32) * 0x9E3779B1).tobytes().hex()).encode()
    return pa.array(np.frombuffer(digits, "S8")).cast(pa.string()).take(codes)
