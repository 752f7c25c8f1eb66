from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from gainjax.config import load_config, recipe_of
from gainjax.data.cache import prepared
from gainjax.data.samples import warn_if_sample


def prepare(config: str | Path | ConfigDict) -> dict[str, Any]:
    """Convert the raw files of `config` to cached ids. Returns their folder, and the sizes of the splits and fields."""
    recipe = recipe_of(load_config(config))
    warn_if_sample(recipe.path, recipe.sample)
    data = prepared(recipe)
    return {"folder": str(data.folder), **data.summary}
