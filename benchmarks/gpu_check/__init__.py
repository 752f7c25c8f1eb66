"""Correctness checks and timings for a host with a GPU. `docs/gpu.md` describes the sections."""
