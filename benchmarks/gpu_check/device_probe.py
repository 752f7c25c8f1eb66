"""Prints JAX's default device as JSON. It runs as a child process, so the parent never initializes the GPU."""

import json

import jax

if __name__ == "__main__":
    print(json.dumps({"platform": jax.default_backend(), "device": jax.devices()[0].device_kind}))
