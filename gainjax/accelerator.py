"""Starts JAX's backends, and reports an accelerator that is installed or requested but not usable."""

import functools
import importlib.metadata
import importlib.util
import logging
import os
import pkgutil
import threading
from pathlib import Path
from typing import NamedTuple

from gainjax.errors import UserError

NVIDIA_DEVICE_FILES = ("/dev/nvidia0", "/dev/nvidiactl", "/dev/dxg")  # the last one under WSL2
MAX_CAUSE_LENGTH = 300

log = logging.getLogger(__name__)
_lock = threading.Lock()


class BackendFailure(NamedTuple):
    """Why no accelerator is usable. It is fatal unless JAX may run on the CPU instead."""

    message: str
    is_fatal: bool


def has_nvidia_device() -> bool:
    """Returns whether the operating system exposes an NVIDIA device. Without one, JAX skips CUDA silently."""
    return any(Path(file).exists() for file in NVIDIA_DEVICE_FILES)


def list_cuda_plugins() -> list[str]:
    """Returns the installed CUDA modules of `jax_plugins`, such as `xla_cuda13`, without importing them."""
    spec = importlib.util.find_spec("jax_plugins")
    directories = spec.submodule_search_locations if spec else None
    return [module.name for module in pkgutil.iter_modules(directories or []) if "cuda" in module.name]


def disable_preallocation() -> None:
    """Makes JAX allocate GPU memory on demand instead of 75 % at once, unless the user has set the variable.

    It has no effect on a backend that has already started.
    """
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def check_accelerator() -> None:
    """Starts JAX's backends, and warns once per process if the CPU replaces a CUDA device that is not usable.

    Any thread may call it, any number of times, but only after `jax.distributed.initialize`. It must precede every
    other use of a device: JAX reports the cause of a failure only while the backends start.

    Raises:
      UserError: If `JAX_PLATFORMS` excludes the CPU and names no usable platform, or if JAX cannot start at all.
    """
    with _lock:
        failure = _start_and_warn()
    if failure and failure.is_fatal:
        raise UserError(failure.message)


@functools.cache
def _start_and_warn() -> BackendFailure | None:
    failure = _start_backends()
    if failure and not failure.is_fatal:
        log.warning("%s", failure.message)
    return failure


def _start_backends() -> BackendFailure | None:
    import jax  # here, so that importing this module stays fast

    setting = jax.config.values["jax_platforms"] or ""
    platforms = setting.split(",") if setting else []
    allows_cpu = not platforms or "cpu" in platforms
    expects_cuda = bool({"cuda", "gpu"}.intersection(platforms) if platforms else list_cuda_plugins())
    if not allows_cpu:  # as the last platform it is never the default; FLOP counts need it
        jax.config.update("jax_platforms", f"{setting},cpu")
    backend_names, errors = _initialize_backends()
    if backend_names - {"cpu"} or (allows_cpu and not expects_cuda and (platforms == ["cpu"] or not errors)):
        return None
    causes = [*(_list_cuda_setup_errors() if expects_cuda else []), *errors[:1]]
    cause = "; ".join(causes) or "JAX reported no cause, or logged it earlier in this process"
    if not allows_cpu:
        return BackendFailure(f"JAX_PLATFORMS={setting}, but no such device is usable: {cause}", is_fatal=True)
    return BackendFailure(
        f"No {'CUDA device' if expects_cuda else 'accelerator'} is usable: {cause}.\n"
        "Continuing on the CPU. Set JAX_PLATFORMS=cpu to select it without this warning.",
        is_fatal=False,
    )


def _initialize_backends() -> tuple[set[str], list[str]]:
    """Starts the configured backends or else the CPU's, and returns their names and JAX's error messages."""
    import jax.extend.backend

    errors: list[str] = []

    def capture_plugin_error(record: logging.LogRecord) -> bool:
        is_plugin_error = str(record.msg).startswith("Jax plugin configuration error")
        if is_plugin_error:
            errors.append(_format_error(record.exc_info[1] if record.exc_info else record.getMessage()))
        # After a plugin's error, JAX wrongly adds that none is installed.
        return not is_plugin_error and not (errors and "jaxlib is not installed" in str(record.msg))

    bridge_log = logging.getLogger("jax._src.xla_bridge")
    bridge_log.addFilter(capture_plugin_error)
    try:
        return set(jax.extend.backend.backends()), errors
    except Exception as error:  # a plugin may raise any type
        errors.append(_format_error(error))
        jax.config.update("jax_platforms", "cpu")
        try:
            return set(jax.extend.backend.backends()), errors
        except Exception:
            raise UserError(f"no backend can start: {errors[-1]}; reinstall jax and its plugins") from None
    finally:
        bridge_log.removeFilter(capture_plugin_error)


def _list_cuda_setup_errors() -> list[str]:
    """Lists the causes that JAX does not name."""
    causes = []
    if not has_nvidia_device():
        causes.append("no NVIDIA device is visible (check nvidia-smi)")
    elif os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        causes.append(f"CUDA_VISIBLE_DEVICES={os.environ['CUDA_VISIBLE_DEVICES']!r} hides every device")
    if not list_cuda_plugins():
        causes.append("the CUDA plugin is not installed (use the extra [cuda] or [cuda12])")
    jaxlib_version = importlib.metadata.version("jaxlib")
    for module_name in list_cuda_plugins():
        for package in importlib.metadata.distributions(name=f"jax-{module_name.removeprefix('xla_')}-plugin"):
            if package.version != jaxlib_version:
                causes.append(f"{package.name} is {package.version} but jaxlib is {jaxlib_version} (reinstall both)")
    return causes


def _format_error(error: object) -> str:
    """Formats an exception or a message as one line of bounded length."""
    text = " ".join(str(error).split()) or repr(error)
    return f'JAX reports "{text[:MAX_CAUSE_LENGTH]}"'
