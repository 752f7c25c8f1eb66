"""Click-through-rate prediction in JAX. Each command is also a function here."""

import importlib
from typing import TYPE_CHECKING, Any

from gainjax.errors import UserError

if TYPE_CHECKING:
    from gainjax.commands.attention import attention
    from gainjax.commands.compare import compare
    from gainjax.commands.download import download
    from gainjax.commands.embeddings import embeddings
    from gainjax.commands.evaluate import evaluate
    from gainjax.commands.explain import explain
    from gainjax.commands.export import export
    from gainjax.commands.fit import fit
    from gainjax.commands.init import init
    from gainjax.commands.load_config import load_config
    from gainjax.commands.predict import predict
    from gainjax.commands.prepare import prepare
    from gainjax.commands.serve import serve
    from gainjax.commands.train import train
    from gainjax.commands.tune import tune
    from gainjax.config import default_config
    from gainjax.predictor import Predictor, load

__version__ = "0.2.0.dev0"  # the build reads it from here

__all__ = [
    "Predictor",
    "UserError",
    "attention",
    "compare",
    "default_config",
    "download",
    "embeddings",
    "evaluate",
    "explain",
    "export",
    "fit",
    "init",
    "load",
    "load_config",
    "predict",
    "prepare",
    "serve",
    "train",
    "tune",
]
_NO_COMMANDS = {"default_config": "config", "Predictor": "predictor", "load": "predictor"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help`, `init` and `prepare` need not wait for JAX."""
    if name not in __all__:
        raise AttributeError(f"module 'gainjax' has no attribute {name!r}")
    return getattr(importlib.import_module("gainjax." + _NO_COMMANDS.get(name, f"commands.{name}")), name)
