"""Where gainjax's log records go, on the command line and in a Python program."""

import contextlib
import logging
import re
import sys
from collections.abc import Iterator

# C0 and C1 controls, bidirectional overrides, and the surrogates that stand for undecodable bytes in a path.
CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# The `extra` of a record whose content the result table repeats on a terminal.
IN_SUMMARY = {"is_in_summary": True}

log = logging.getLogger("gainjax")


def escape_control_characters(text: str) -> str:
    """Replaces each character that a terminal would interpret by its Python escape, such as `\\x1b`."""
    return CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_log_record(record: logging.LogRecord) -> bool:
    """A logging filter that escapes the control characters in a record's message, except for line breaks."""
    message = record.getMessage()
    if (escaped_message := "\n".join(map(escape_control_characters, message.split("\n")))) != message:
        record.msg, record.args = escaped_message, None
    return True


def install_escape_filters() -> None:
    """Adds `escape_log_record` to each of gainjax's loggers, since a parent's filter does not see a child's records."""
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] == log.name:
            logging.getLogger(name).addFilter(escape_log_record)


class StderrHandler(logging.Handler):
    """Prints a record's message without a traceback. It looks `sys.stderr` up each time: the progress bar swaps it."""

    def emit(self, record: logging.LogRecord) -> None:
        escape_log_record(record)
        print(record.getMessage(), file=sys.stderr, flush=True)


@contextlib.contextmanager
def preserve_root_logger() -> Iterator[None]:
    """Keeps an unconfigured root logger unconfigured, and escapes records for any handler. Also a decorator.

    Orbax logs through absl, which calls `logging.basicConfig` if the root logger has no handler. `show_progress`
    could not tell that from the user's own configuration, and the user's later `basicConfig` would have no effect.
    """
    install_escape_filters()
    with contextlib.ExitStack() as stack:
        if not logging.root.handlers and logging.lastResort:
            logging.root.addHandler(logging.lastResort)
            stack.callback(logging.root.removeHandler, logging.lastResort)
        yield


@contextlib.contextmanager
def show_progress() -> Iterator[None]:
    """Prints gainjax's records to stderr, unless a handler is configured. Also a decorator.

    The level is INFO, unless one is set on the `gainjax` logger or the root logger.
    """
    with contextlib.ExitStack() as stack:
        if not log.hasHandlers():
            handler = StderrHandler()
            log.addHandler(handler)
            stack.callback(log.removeHandler, handler)
            stack.callback(setattr, log, "propagate", log.propagate)
            log.propagate = False
            if log.level == logging.NOTSET and logging.root.level == logging.WARNING:
                log.setLevel(logging.INFO)
                stack.callback(_reset_level)
        stack.enter_context(preserve_root_logger())
        yield


def _reset_level() -> None:
    if log.level == logging.INFO:  # a secondary process of a job has raised it for good
        log.setLevel(logging.NOTSET)
