import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from gainjax.commands.init import propose_config
from gainjax.commands.train import train
from gainjax.data.in_memory import as_folder
from gainjax.messages import show_progress
from gainjax.models.config_keys import warn_of_unused_overrides
from gainjax.predictor import Predictor

log = logging.getLogger(__name__)


@show_progress()
def fit(
    data: Any,
    label: str,
    workdir: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    decimal: str = "",
    exclude: str | Collection[str] = (),
    user: str = "",
    request: str = "",
) -> Predictor:
    """Runs `init`, `train` and `load` in one call, and logs what `init` decided.

    `data` is a path, a table, or a dict of tables by split. The keyword arguments are those of `init`.
    """
    path = Path(data).expanduser().absolute() if isinstance(data, str | Path) else as_folder(data)
    proposal = propose_config(
        path, label, overrides or {}, decimal=decimal, exclude=exclude, user=user, request=request
    )
    log.info("%s", "\n".join(proposal.heading))
    warn_of_unused_overrides(overrides or {}, [proposal.config])
    return Predictor(train(proposal.config, workdir)["workdir"])
