"""The set-up that all commands share that only score."""

import contextlib
from collections.abc import Iterator

from gainjax.accelerator import check_accelerator, disable_preallocation
from gainjax.messages import preserve_root_logger


@contextlib.contextmanager
def set_up_scoring() -> Iterator[None]:
    """Starts JAX without preallocation, so that the command fits on a GPU beside training. Also a decorator."""
    disable_preallocation()
    check_accelerator()
    with preserve_root_logger():
        yield
