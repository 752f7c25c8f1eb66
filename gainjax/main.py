"""The command line: flags to one call, and errors to messages."""

import argparse
import contextlib
import gc
import json
import logging
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import gainjax
from gainjax.compilation_cache import use_compilation_cache
from gainjax.errors import UserError, require_known
from gainjax.messages import StderrHandler
from gainjax.name_lists import split_names

FLAGS: dict[str, tuple[Any, str]] = {
    "config": ("FILE|PRESET", "a config file, or a preset such as frappe; change a key with --config.KEY=VALUE"),
    "workdir": ("RUN", "the run folder"),
    "input": ("PATH", "raw rows: a file, a glob or a folder"),
    "output": ("PATH", "what to write"),
    "label": ("COLUMN", "the column to predict"),
    "decimal": ("MARK", ". or , if the numbers leave that in doubt"),
    "exclude": ("A,B", "columns that must not be features, such as those recorded after the click"),
    "user": ("COLUMN", "the user id, by which metrics are also given"),
    "request": ("COLUMN", "the id that the rows of one request share; they stay in one split"),
    "keep": ("A,B", "input columns to copy to the output"),
    "events": ("PATH", "newer events than the run keeps"),
    "side-tables": ("NAME=PATH,…", "newer side tables than the run keeps"),
    "models": ("A,B", "the models to compare"),
    "vary": (("KEY", "VALUE"), "a config key and the values to try; may be given again"),
    "seeds": ("N", "runs of each variant (3)"),
    "minutes": ("N", "the budget of time (10)"),
    "host": ("ADDRESS", "to listen at (127.0.0.1); there is no authentication"),
    "port": ("N", "to listen at (8000)"),
    "dataset": ("NAME", "avazu, criteo, frappe, taobao or amazon"),
    "mirror": ("URL", "in the place of https://huggingface.co/datasets/reczoo"),
}
FLAG_OPTIONS: dict[str, dict[str, Any]] = {"vary": {"nargs": "+", "action": "append"}, "minutes": {"type": float}}
FLAG_OPTIONS |= {"seeds": {"type": int}, "port": {"type": int}}
FLAG_OPTIONS |= {
    flag: {"type": split_names, "action": "extend"} for flag in ("exclude", "keep", "models", "side-tables")
}


class Command(NamedTuple):
    """The flags of the `example` are required, unless they are among the `optional` ones."""

    summary: str
    example: str
    optional: str = ""


COMMANDS = {
    "init": Command(
        "look at your data, and write a config for it",
        "--input clicks.csv --label clicked --output my.py",
        "exclude user request decimal",
    ),
    "train": Command("train a model, or resume its run (the default)", "--config my.py --workdir runs/my", "workdir"),
    "evaluate": Command(
        "print metrics on the test split, or on labelled rows", "--workdir runs/my", "input events side-tables"
    ),
    "predict": Command(
        "write a probability for each raw row, as CSV, TSV, Parquet or Arrow",
        "--workdir runs/my --input new.csv --output scores.csv",
        "keep events side-tables",
    ),
    "explain": Command("write RUN/explain.json and RUN/report.html", "--workdir runs/my"),
    "export": Command("write a folder that only scores", "--workdir runs/my --output exports/my"),
    "serve": Command("score rows over HTTP, from a run or an export", "--workdir exports/my", "host port"),
    "tune": Command("search settings on validation data", "--config my.py --output best.py", "workdir minutes vary"),
    "compare": Command(
        "train models or variants over seeds, for one table",
        "--config frappe --models gain,deepfm",
        "workdir models vary seeds",
    ),
    "embeddings": Command("write each raw value's embedding", "--workdir runs/my --output embeddings.parquet"),
    "prepare": Command("convert raw files to cached ids, as train does by itself", "--config my.py"),
    "download": Command("fetch a preset's benchmark splits", "--dataset frappe", "output mirror"),
}

SINGLE_OUTPUT_COMMANDS = ("predict", "export", "embeddings", "download")

log = logging.getLogger("gainjax")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see {self.prog} --help")


def build_parser() -> Parser:
    raw = argparse.RawDescriptionHelpFormatter
    lines = (f"  {name:<12}{own.summary}\n{'':<16}gainjax {name} {own.example}" for name, own in COMMANDS.items())
    listing = "\n".join([gainjax.__doc__.split(".")[0] + ".", "", "commands:", *lines])
    parser = Parser("gainjax", "gainjax [COMMAND] [flags]", listing, formatter_class=raw)
    parser.add_argument("--version", action="version", version=f"gainjax {gainjax.__version__}")
    commands = parser.add_subparsers(dest="command", prog="gainjax", help=argparse.SUPPRESS)
    for name, (summary, example, optional) in COMMANDS.items():
        epilog = f"example:\n  gainjax {name} {example}"
        command = commands.add_parser(name, description=summary, epilog=epilog, formatter_class=raw, allow_abbrev=False)
        for flag in dict.fromkeys([*re.findall(r"--(\S+)", example), *optional.split()]):
            (metavar, text), options = FLAGS[flag], FLAG_OPTIONS.get(flag, {})
            command.add_argument(
                f"--{flag}", metavar=metavar, help=text, required=flag not in optional.split(), **options
            )
    return parser


def split_overrides(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The plain arguments, and the keys set by `--config.KEY=VALUE`, `--config.KEY VALUE` or a bare `--config.KEY`."""
    plain, overrides, rest = [], {}, list(arguments)
    while rest:
        argument = rest.pop(0)
        if not argument.startswith("--config."):
            plain.append(argument)
            continue
        key, equals, value = argument.removeprefix("--config.").partition("=")
        overrides[key] = value if equals else rest.pop(0) if rest and not rest[0].startswith("--") else "true"
    return plain, overrides


def run(arguments: Sequence[str]) -> None:
    plain, overrides = split_overrides(arguments or ["--help"])
    if not plain or (plain[0].startswith("-") and plain[0] not in ("-h", "--help", "--version")):
        plain.insert(0, "train")
    if not plain[0].startswith("-"):
        require_known("command", plain[0], COMMANDS)
    options = {flag: value for flag, value in vars(build_parser().parse_args(plain)).items() if value is not None}
    command = options.pop("command")
    if "vary" in options:
        options["vary"] = {key: values for key, *values in options["vary"]}
    if command in ("compare", "init"):  # a preset picks its settings by the model, so each variant loads it anew
        options["overrides"] = overrides
    elif "config" in options:
        options["config"] = gainjax.load_config(options["config"], overrides)
    elif overrides:
        raise UserError(f"{command} takes its config from the run folder, so --config.{min(overrides)} has no effect")
    if "side_tables" in options:
        pairs = [pair.partition("=") for pair in options["side_tables"]]
        if not pairs or not all(path for _, _, path in pairs):
            raise UserError(f"--side-tables takes NAME=PATH, not {','.join(options['side_tables'])!r}")
        options["side_tables"] = {name: path for name, _, path in pairs}
    with exit_on_sigterm() if command in SINGLE_OUTPUT_COMMANDS else contextlib.nullcontext():
        result = getattr(gainjax, command)(**options)
    if result is None or not log.isEnabledFor(logging.INFO):  # only the primary process of a job prints
        return
    if sys.stdout.isatty():
        from gainjax.summary import print_summary  # here, so that --help does not import rich

        print_summary(command, result, options)
    else:
        print(json.dumps(result, indent=2))


@contextlib.contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Turns SIGTERM into `SystemExit`, so that a partial output is removed."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, previous_handler)
        yield


def is_repeated_by_summary(record: logging.LogRecord) -> bool:
    is_finding = record.name == "gainjax.explanation" and record.levelno == logging.INFO
    return is_finding or getattr(record, "is_in_summary", False)


def set_up_messages() -> None:
    handler = StderrHandler()
    if sys.stdout.isatty() and sys.stderr.isatty():
        handler.addFilter(lambda record: not is_repeated_by_summary(record))
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    if "JAX_LOGGING_LEVEL" not in os.environ:  # with which JAX adds a handler of its own
        logging.getLogger("jax").handlers = [StderrHandler(logging.WARNING)]
    logging.getLogger("jax_plugins").handlers = [StderrHandler(logging.WARNING)]
    # When a save fails, each of Orbax's threads prints a traceback for the error that `main` reports once.
    logging.getLogger().addHandler(logging.NullHandler())
    warnings.filterwarnings("ignore", "coroutine .* was never awaited")
    sys.unraisablehook = lambda event: (
        None if "loop is closed" in str(event.exc_value) else sys.__unraisablehook__(event)
    )


def main(arguments: Sequence[str] | None = None) -> int:
    set_up_messages()
    gc.set_threshold(50_000)  # imports and tracing make millions of objects that all stay alive
    try:
        with use_compilation_cache():
            run(sys.argv[1:] if arguments is None else arguments)
    except (UserError, OSError) as error:
        log.error("gainjax: %s", error)
        return 1
    except KeyboardInterrupt:
        log.error("gainjax: interrupted")
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
