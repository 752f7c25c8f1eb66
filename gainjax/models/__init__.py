"""The models by name."""

from gainjax.encoders import ENCODERS
from gainjax.errors import UserError
from gainjax.models.afn import AFNPlus
from gainjax.models.base import Inputs, Model, Output
from gainjax.models.dcn import DCN, DCNv2
from gainjax.models.deepfm import DeepFM
from gainjax.models.dnn import DNN
from gainjax.models.finalmlp import FinalMLP
from gainjax.models.fm import FM
from gainjax.models.gain import GAIN
from gainjax.models.interest import InterestModel
from gainjax.models.ipnn import IPNN
from gainjax.models.lr import LR
from gainjax.models.qnn import QNN
from gainjax.models.wide_deep import WideDeep
from gainjax.models.xdeepfm import XDeepFM

__all__ = ["MODELS", "Inputs", "Model", "Output", "register"]

MODELS: dict[str, type[Model]] = {
    "gain": GAIN,
    "dnn": DNN,
    "lr": LR,
    "fm": FM,
    "wide_deep": WideDeep,
    "ipnn": IPNN,
    "deepfm": DeepFM,
    "dcn": DCN,
    "dcnv2": DCNv2,
    "xdeepfm": XDeepFM,
    "afn_plus": AFNPlus,
    "finalmlp": FinalMLP,
    "qnn": QNN,
    **dict.fromkeys(ENCODERS, InterestModel),
}
BUILT_IN = frozenset(MODELS)


def register(name: str, model: type[Model]) -> None:
    """Make `model.name=NAME` stand for a model of your own, in this process."""
    if name in BUILT_IN:
        raise UserError(f"{name!r} is a built-in model, whose runs would no longer open; choose another name")
    if not (isinstance(model, type) and issubclass(model, Model)):
        raise UserError(f"the model {name!r} must be a subclass of gainjax.models.Model")
    MODELS[name] = model
