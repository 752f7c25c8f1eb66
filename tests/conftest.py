import gc
import os

import jax
import pytest

from gainjax.accelerator import has_nvidia_device, list_cuda_plugins
from tests import helpers

# Child processes inherit the environment, but not `jax.config`.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # pytest workers and their children share one GPU
if has_nvidia_device() and list_cuda_plugins() and os.environ.get("JAX_PLATFORMS") != "cpu":
    jax.config.update("jax_default_matmul_precision", "highest")  # TF32 differs from a NumPy reference by 1e-3
else:
    os.environ.update(helpers.CPU_ENVIRONMENT)
    jax.config.update("jax_platforms", "cpu")  # an installed CUDA plugin then serves only for compiling
jax.config.update("jax_numpy_rank_promotion", "raise")
gc.set_threshold(50_000)  # as the command line does: tracing makes millions of objects that stay alive


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests touch no real cache, and share compiled programs with each other and with their child processes."""
    cache = tmp_path_factory.mktemp("cache")
    os.environ["GAINJAX_CACHE"] = str(cache)
    jax.config.update("jax_compilation_cache_dir", str(cache / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(scope="session")
def log_folder(tmp_path_factory):
    return helpers.write_log(tmp_path_factory.mktemp("log"))


@pytest.fixture(scope="session")
def finished_run(log_folder, tmp_path_factory):
    """Shared between tests, which must not change it."""
    import gainjax

    folder = tmp_path_factory.mktemp("runs") / "finished"
    gainjax.train(log_folder / "config.py", folder)
    return folder
