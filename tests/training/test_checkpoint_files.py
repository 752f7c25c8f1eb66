import jax
import numpy as np
import pytest

from gainjax.training.checkpoints import Checkpoints
from gainjax.training.progress import Progress
from gainjax.training.state import Weights
from tests.helpers import assert_trees_close

PROGRESS = Progress(step=1, best_step=1)


def save_weights(directory):
    buffers = {"calibration": {"logit_offset": np.float32(0)}}
    weights = jax.device_put(Weights({}, {"embedding": np.arange(4000, dtype=np.float32)}, buffers))
    checkpoints = Checkpoints(directory)
    checkpoints.save({"weights": weights}, weights, PROGRESS)
    checkpoints.wait()
    return weights


@pytest.mark.parametrize("name", ["run [1]", "a\\b", "a**b"])
def test_checkpoint_loads_from_path_with_special_characters(tmp_path, name):
    weights = save_weights(tmp_path / name / "checkpoints")
    assert_trees_close(Checkpoints(tmp_path / name / "checkpoints").best_weights(weights), weights, rtol=0)
    assert [path.name for path in tmp_path.iterdir()] == [name]
