"""Checkpoints, with Orbax.

One is a folder named after its step, with the latest state, which resumes, and the best weights so far, which
score. It appears whole or not at all, and the one before is deleted only then.
"""

import contextlib
import copy
import dataclasses
import importlib
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
from flax import serialization

from gainjax.checksums import verify_checksums, write_checksums
from gainjax.errors import UserError
from gainjax.training import hosts
from gainjax.training.migrations import add_logit_offsets, has_logit_offset, remove_logit_offsets
from gainjax.training.progress import Progress
from gainjax.training.state import TrainState, Tree, Weights

# Orbax passes paths to `glob` unescaped, and TensorStore takes a backslash for a separator.
MISREAD_PATH = re.compile(r"[\[\\*]")


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._saving: tuple[Future[Any], Progress] | None = None
        self._starter = ThreadPoolExecutor(1)
        self._orbax_directory = self._create_symlink() if MISREAD_PATH.search(str(self.folder)) else self.folder

    def _create_symlink(self) -> Path:
        """Returns a temporary symlink to `folder`, which exists as long as this object."""
        if jax.process_count() > 1:  # whose processes must all give Orbax the same path
            raise UserError(f"a multi-host job cannot use {self.folder}; choose a --workdir without [, * or \\")
        temp_directory = tempfile.mkdtemp()
        weakref.finalize(self, shutil.rmtree, temp_directory, ignore_errors=True)
        symlink = Path(temp_directory, "checkpoints")
        symlink.symlink_to(self.folder)
        return symlink

    def progress(self) -> Progress | None:
        """As of the latest checkpoint, if there is one."""
        steps = [int(path.name) for path in self.folder.glob("*") if path.name.isdigit()]
        if not steps:
            return None
        return Progress(**{key: value for key, value in self._notes(max(steps)).items() if key != "shards"})

    def latest_state(self, step: int, shapes: TrainState) -> TrainState:
        return self._load(step, "state", shapes)

    def best_weights(self, shapes: Weights) -> Weights:
        progress = self.progress()
        if progress is None or progress.best_step is None:
            raise UserError(f"{self.folder.parent} has no validated checkpoint yet; let its training go on first")
        return self._load(progress.step, "weights", shapes)

    def save(self, state: TrainState, best: Weights | None, progress: Progress, is_snapshot: bool = False) -> None:
        """Starts writing in the background, once the previous save is complete.

        Args:
          is_snapshot: Whether `state` is never donated. Its transfer to the host then runs in the background too.
        """
        self.wait()
        progress = copy.deepcopy(progress)
        response = self._starter.submit(self._start_save, state, best, progress)
        self._saving = self._starter.submit(self._finish_save, response, progress.step), progress
        if not is_snapshot and response.exception():
            self.wait()

    def wait(self) -> None:
        """Finish the save under way, and delete what it makes needless."""
        if self._saving is None:
            return
        (completion, progress), self._saving = self._saving, None
        try:
            completion.result()
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            raise _not_saved(progress, error) from error
        hosts.once(lambda: self._keep_only(progress.step))

    def _start_save(self, state: TrainState, best: Weights | None, progress: Progress) -> Any:
        """Returns Orbax's asynchronous response, once the arrays are on the host."""
        content = {"state": serialization.to_state_dict(state)}
        if best is not None:
            content["weights"] = serialization.to_state_dict(best)
        notes, context = dataclasses.asdict(progress) | {"shards": _shards(state)}, import_orbax().Context()
        context.array.saving.use_compression = False  # four times as fast, for 8 % more disk
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self._orbax_directory / str(progress.step)
        with context:
            return import_orbax().save_checkpointables_async(path, content, custom_metadata=notes)

    def _finish_save(self, response: Future[Any], step: int) -> None:
        """Waits for Orbax, and then writes the checksums of the checkpoint's files."""
        response.result().result()
        if hosts.is_first():
            path = self.folder / str(step)
            write_checksums(path, path.rglob("*"))

    def _keep_only(self, step: int) -> None:
        for path in self.folder.iterdir():
            if path.is_dir() and path.name != str(step):
                shutil.rmtree(path)

    def _notes(self, step: int) -> Any:
        verify_checksums(self.folder / str(step), "_CHECKPOINT_METADATA")
        with self._reading(step) as path:
            return dict(import_orbax().checkpointables_metadata(path).custom_metadata)

    def _load(self, step: int, name: str, shapes: Tree) -> Tree:
        """To wherever `shapes` are placed, wherever the arrays were when saved."""
        verify_checksums(self.folder / str(step), f"{name}/")
        context = import_orbax().Context()
        # Tables are rounded up to whole shards, with rows that no id has.
        context.array.loading.enable_padding_and_truncation = self._notes(step).get("shards", 1) != _shards(shapes)
        with self._reading(step) as path, context:
            is_current = has_logit_offset(import_orbax().checkpointables_metadata(path).metadata["state"])
            shapes = shapes if is_current else remove_logit_offsets(shapes)
            stored = import_orbax().load_checkpointables(path, {name: serialization.to_state_dict(shapes)})[name]
        tree = serialization.from_state_dict(shapes, stored)
        return tree if is_current else add_logit_offsets(tree)

    @contextlib.contextmanager
    def _reading(self, step: int) -> Iterator[Path]:
        path = self.folder / str(step)
        try:
            yield self._orbax_directory / path.name
        except Exception as error:  # Orbax has no common type for a missing or cut-off file
            raise UserError(f"the checkpoint {path} is damaged or incomplete: {str(error)[:160]!r}") from error


def import_orbax() -> Any:
    """Importing it takes a quarter of a second, which neither the first step nor an export need wait for."""
    return importlib.import_module("orbax.checkpoint").v1


def _shards(tree: Tree) -> int:
    return max(1 if x.sharding.is_fully_replicated else x.sharding.num_devices for x in jax.tree.leaves(tree))


def _not_saved(progress: Progress, error: Exception) -> UserError:
    return UserError(f"could not save step {progress.step}; earlier checkpoints are intact: {str(error)[:200]!r}")
