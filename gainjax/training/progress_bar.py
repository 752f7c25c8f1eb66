"""The progress bar of training, on a terminal or in a notebook."""

import contextlib
import logging
from collections.abc import Callable, Iterator

import rich.console
import rich.progress

UpdateBar = Callable[[int, str], None]  # from the number of completed steps and a description


@contextlib.contextmanager
def show_progress_bar(step_count: int, is_enabled: bool) -> Iterator[UpdateBar]:
    """Shows a transient bar, and yields the function that updates it.

    There is none in a pipe or a file, or if the level of the `gainjax` logger is above INFO.
    """
    console = rich.console.Console(stderr=True)
    is_enabled = is_enabled and logging.getLogger("gainjax").level <= logging.INFO
    columns = ("{task.description}", rich.progress.BarColumn(), rich.progress.TimeRemainingColumn())
    bar = rich.progress.Progress(
        *columns, console=console, transient=True, disable=not (is_enabled and console.is_terminal)
    )
    task = bar.add_task("", total=step_count)
    display_handle = None
    if is_enabled and console.is_jupyter:  # rich's own live display would need ipywidgets
        from IPython.display import display

        display_handle = display(bar, display_id=True)

    def update_bar(completed_step_count: int, description: str) -> None:
        bar.update(task, completed=completed_step_count, description=description)
        if display_handle:
            display_handle.update(bar)

    try:
        with bar if not bar.disable else contextlib.nullcontext():
            yield update_bar
    finally:
        if display_handle:
            display_handle.update({"text/plain": ""}, raw=True)
