"""Configs: the defaults, files and presets, overrides, and their stored form. `docs/config.md` explains each key."""

import ast
import copy
import dataclasses
import functools
import inspect
import math
import runpy
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict, config_dict

from gainjax.data.fields import KINDS, Categorical
from gainjax.data.recipe import MOST_FIELDS, Crosses, History, Recipe, SideTable
from gainjax.errors import UserError, nearest, require_known
from gainjax.metrics import MONITORS
from gainjax.schema import history_name

# The values of the keys that a stored config of format 1 lacks.
FORMAT_1_VALUES = {"data.split_method": "shuffled", "data.history.strict": False, "data.encoder_version": 1}
# Newer keys that do not identify a run, since the digest of the prepared data reflects them.
DIGEST_KEYS = ("data.split_method", "data.request", "data.history.strict", "data.encoder_version")
CHOICES = {
    "data.split_method": ("stratified", "shuffled", "longest_history"),
    "model.recipe": ("default", "paper"),
    "model.strategy": ("topk", "threshold", "hybrid"),
    "model.gates": ("searched", "random", "frozen"),
    "model.activation": ("relu", "prelu", "dice", "sigmoid"),
    "model.attention": ("", "softmax", "sigmoid", "sigmoid_softmax", "raw"),
    "model.event_form": ("concat", "sum"),
    "train.monitor": tuple(MONITORS),
    "train.precision": ("auto", "float32", "bfloat16"),
    "parallel.strategy": ("auto", "pmap", "sharded"),
}
# No number may be negative. These must also be above zero, or below one.
POSITIVE = (
    *("model.dim", "model.log_neurons", "model.chunks", "model.terms", "model.most_crosses"),
    *("train.epochs", "train.batch_size", "train.rate", "train.rate_cut", "train.patience"),
    *("train.memory_gb", "parallel.processes"),
)
BELOW_ONE = ("model.dropout", "model.second_dropout", "model.threshold", "model.sparsity")
# The lists of widths, with the fewest that each may have.
WIDTHS = {f"model.{name}hidden": 0 for name in ("", "second_", "gate_")} | {
    "model.attention_hidden": 1,
    "model.cross_maps": 1,
}
# A config file's get_config may take these, to choose other settings by what the flags say.
FILE_ARGUMENTS = {"path": "data.path", "model": "model.name", "recipe": "model.recipe"}


def default_config() -> ConfigDict:
    """Locked, so that a misspelt key is an error."""
    model = {
        "name": "gain",
        "dim": 10,
        "hidden": (128, 64),
        "dropout": 0.2,
        "batch_norm": config_dict.placeholder(bool),
        "activation": "relu",
        "initial_scale": 0.0,
        "embeddings_from": "",
        "freeze_embeddings": False,
        "l2": config_dict.placeholder(float),
        "l2_factor": 1.0,
        "recipe": "default",
        "gates": "searched",
        "strategy": "topk",
        "orders": ((2, 10), (3, 20), (4, 10)),
        "mean_order": 0.0,
        "threshold": 0.0,
        "hybrid_order": 0,
        "cross_layers": 3,
        "cross_maps": (64,),
        "log_neurons": 100,
        "second_hidden": (128,),
        "second_dropout": 0.2,
        "second_batch_norm": True,
        "gate_hidden": (64,),
        "first_context": (),
        "second_context": (),
        "chunks": 4,
        "terms": 4,
        "crosses": (),
        "crosses_from": "",
        "most_crosses": 10,
        "counted": False,
        "odds": False,
        "encoder": "autoattention",
        "event_form": "concat",
        "match": True,
        "recency": 0.0,
        "attention": "",
        "attention_hidden": (64, 16),
        "pair_spread": 0.0,
        "sparsity": 0.6,
        "prune_from": config_dict.placeholder(int),
        "prune_steps": 0,
        "prune_pace": 0.0,
        "prune_every": 0,
    }
    train = {
        "epochs": 100,
        "batch_size": 1000,
        "optimiser": "adam",
        "rate": 3e-3,
        "clip_norm": 10.0,
        "average_steps": 500,
        "monitor": "auc-logloss",
        "validate_every": 0,
        "min_gain": 1e-3,
        "stall_steps": 400,
        "rate_cut": 0.1,
        "patience": 2,
        "checkpoint_seconds": 600.0,
        "precision": "auto",
        "memory_gb": 0.25,
        "warm_start": "",
    }
    parallel = {"strategy": "auto", "coordinator": "", "processes": 1, "process": 0, "local_devices": ()}
    derived_keys = ("crosses", "earlier", "column_types")
    data = {key: value for key, value in dataclasses.asdict(Recipe()).items() if key not in derived_keys}
    return ConfigDict({"seed": 0, "data": data, "model": model, "train": train, "parallel": parallel}).lock()


def presets() -> dict[str, Path]:
    package = Path(__file__).parent
    folder = package / "presets" if (package / "presets").is_dir() else package.parent / "configs"  # wheel or checkout
    return {file.stem: file for file in sorted(folder.glob("*.py"))}


def load_config(source: str | Path | ConfigDict, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """A checked copy of a config, a config file or a preset, with `overrides` such as `{"train.epochs": 3}`."""
    overrides = dict(overrides or {})
    given = source if isinstance(source, ConfigDict) else _execute(source, overrides)
    config = with_overrides(given, overrides)
    _check(config)
    return config


def with_overrides(given: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """A copy in which each key is known and has its type, but which may be incomplete."""
    config = default_config()
    for key, value in (dict(flat_items(given)) | dict(overrides)).items():
        _assign(config, key, value)
    return config


def recipe_of(config: ConfigDict) -> Recipe:
    model = config.model
    needs_fields = model.crosses and (model.counted or model.name != "fm")  # FM multiplies the members' embeddings
    crosses = Crosses(model.crosses, model.counted) if needs_fields else Crosses()
    if model.odds:
        singles = tuple((spec.name,) for spec in config.data.fields if isinstance(spec, Categorical))
        crosses = Crosses(singles, counted=True, as_odds=True)
    parts = {"history": History(**config.data.history), "crosses": crosses, "earlier": config.train.warm_start}
    return dataclasses.replace(Recipe(**config.data), **parts)


def flat_items(config: ConfigDict | Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            yield from flat_items(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def to_stored(config: ConfigDict) -> dict[str, Any]:
    """Without the `parallel` section, which belongs to a job and not to its model."""
    stored = config.to_dict()
    del stored["parallel"]
    stored["data"]["fields"] = [
        {"kind": type(spec).__name__, **dataclasses.asdict(spec)} for spec in config.data.fields
    ]
    stored["data"]["side_tables"] = list(map(dataclasses.asdict, config.data.side_tables))
    return stored


def get_run_identity(config: ConfigDict) -> dict[str, Any]:
    """Returns `to_stored(config)` without newer keys that have no effect, so that older runs keep their names."""
    identity = to_stored(config)
    for *sections, name in (key.split(".") for key in DIGEST_KEYS):
        del functools.reduce(dict.__getitem__, sections, identity)[name]
    if identity["model"]["l2_factor"] == 1:
        del identity["model"]["l2_factor"]
    return identity


def from_stored(stored: dict[str, Any]) -> ConfigDict:
    stored = copy.deepcopy(stored)
    stored["data"]["fields"] = [KINDS[options.pop("kind")](**options) for options in stored["data"]["fields"]]
    stored["data"]["side_tables"] = [SideTable(**options) for options in stored["data"].get("side_tables", ())]
    return load_config(ConfigDict(stored), get_format_1_overrides(stored))


def get_format_1_overrides(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the format-1 value of each key that the stored config predates."""
    stored_keys = dict(flat_items(stored))
    return {key: value for key, value in FORMAT_1_VALUES.items() if key not in stored_keys}


def _execute(source: str | Path, overrides: Mapping[str, Any]) -> ConfigDict:
    file = Path(source).expanduser()
    if not file.is_file():
        if str(source) not in presets():
            raise UserError(f"{str(source)!r} is neither a config file nor a preset; {nearest(file.stem, presets())}")
        file = presets()[str(source)]
    flags = default_config()
    for key in overrides.keys() & FILE_ARGUMENTS.values():
        _assign(flags, key, overrides[key])
    try:
        get_config = runpy.run_path(str(file)).get("get_config", lambda: None)
        taken = [name for name in inspect.signature(get_config).parameters if FILE_ARGUMENTS.get(name) in overrides]
        config = get_config(**{name: flags[FILE_ARGUMENTS[name]] for name in taken})
    except Exception as error:  # it is the user's own code
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        place = f"{file}, line {lines[-1]}" if lines else file
        raise UserError(f"{place}: {' '.join(str(error).split())}") from error
    if not isinstance(config, ConfigDict):
        raise UserError(f"{file} must define get_config(), which returns default_config() with its changes")
    return config


@functools.cache
def _keys() -> dict[str, Any]:
    return dict(flat_items(default_config()))


def _assign(config: ConfigDict, key: str, value: Any) -> None:
    require_known("config key", key, _keys())
    section_name, _, name = key.rpartition(".")
    section = config[section_name] if section_name else config
    kind = section.get_type(name)
    try:
        section[name] = _converted(value, kind) if value is not None or section[name] is not None else None
    except (ValueError, SyntaxError, TypeError):
        expected = {int: "a whole number", float: "a number", bool: "true or false", tuple: "a list", str: "text"}[kind]
        raise UserError(f"{key} must be {expected}, not {value!r}") from None


def _converted(value: Any, kind: type) -> Any:
    """`value` as a `kind`. Text, as it comes from a flag, is parsed."""
    if kind is str:
        value = str(value) if isinstance(value, Path) else value
    elif isinstance(value, str) and kind is tuple:
        has_words = any(letter.isalpha() for letter in value) and not value.startswith(("(", "["))
        value = value.split(",") if has_words else ast.literal_eval(value or "()")
        value = (value,) if isinstance(value, int) else value
    elif isinstance(value, str):
        value = ast.literal_eval(value.title()) if kind is bool else kind(value)
    if kind is tuple and isinstance(value, list | tuple):
        return tuple(tuple(item) if isinstance(item, list) else item for item in value)
    if type(value) is int and kind is float:
        return float(value)
    if not isinstance(value, kind):
        raise TypeError
    return value


def _check(config: ConfigDict) -> None:
    for key, value in flat_items(config):
        if key in CHOICES:
            require_known(key, value, CHOICES[key])
        if isinstance(value, int | float):
            bound = 1 if key in BELOW_ONE else 2**31 if isinstance(value, int) else math.inf
            if not 0 <= value < bound or (key in POSITIVE and value == 0):
                raise UserError(
                    f"{key} must be {'above 0' if key in POSITIVE else '0 or more'} and below {bound}, not {value}"
                )
        if key in WIDTHS and not (_are_counts(value) and len(value) >= WIDTHS[key]):
            raise UserError(f"{key} must list widths, such as 200,100, not {value!r}")
    orders = config.model.orders
    if not orders or not all(isinstance(pair, tuple) and len(pair) == 2 and _are_counts(pair) for pair in orders):
        raise UserError(f"model.orders must list (order, units) pairs, such as [(2,10),(3,20)], not {orders!r}")
    if config.train.monitor == "gauc" and not config.data.group:
        raise UserError("train.monitor=gauc needs data.group, the column that names the user")
    if config.model.odds and (config.model.counted or config.model.crosses or config.model.crosses_from):
        raise UserError("model.odds does not go with counts or crosses; set model.odds=false")
    if config.model.freeze_embeddings and not config.model.embeddings_from:
        raise UserError("model.freeze_embeddings needs model.embeddings_from, the file of those to freeze")
    if config.parallel.process >= config.parallel.processes:
        raise UserError("parallel.process counts from 0, and so must be below parallel.processes")
    if config.parallel.processes > 1 and not config.parallel.coordinator:
        raise UserError("parallel.processes needs parallel.coordinator, the HOST:PORT at which the first one listens")
    recipe_of(config).check()
    _check_crosses(config.model.crosses, recipe_of(config))


def _check_crosses(sets: tuple[Any, ...], recipe: Recipe) -> None:
    names = [*(field.name for field in recipe.fields), *map(history_name, recipe.history.fields)]
    for members in sets:
        if not (isinstance(members, tuple) and members and all(isinstance(name, str) for name in members)):
            raise UserError(f"model.crosses must list sets of fields, such as [('user','item')], not {sets!r}")
        for name in members:
            require_known("field in model.crosses:", name, names)
    if len(sets) > MOST_FIELDS or len(set(map(frozenset, sets))) < len(sets) or any(len({*s}) < len(s) for s in sets):
        raise UserError(f"model.crosses may have {MOST_FIELDS} sets, with no set or member given twice")


def _are_counts(values: tuple[object, ...]) -> bool:
    return all(isinstance(value, int) and value > 0 for value in values)
