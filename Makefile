PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint bench gpu-check cuda-plugin

demo: $(VENV)/.with-base
	$(BIN)/python -m gainjax.main --config configs/demo.py --workdir runs/demo

# JAX's CUDA plugin exists only for Linux. With CUDA_PLUGIN_PATH set, the GPU compile tests cannot be skipped.
ifeq ($(shell uname -s),Linux)
test: cuda-plugin
test: export CUDA_PLUGIN_PATH = $(abspath $(VENV)/cuda-plugin)
endif
test: lint
	$(BIN)/pytest -q -n 2

cuda-plugin: $(VENV)/.cuda-plugin

# Outside site-packages and without NVIDIA's libraries: it only compiles, and other commands must not find it.
$(VENV)/.cuda-plugin: $(VENV)/.with-test
	version=$$($(BIN)/python -c 'import jaxlib; print(jaxlib.__version__)') && \
	$(BIN)/python -m pip install -q --no-deps --upgrade --target $(VENV)/cuda-plugin \
		jax-cuda13-plugin==$$version jax-cuda13-pjrt==$$version
	touch $@

lint: $(VENV)/.with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.with-bench
	$(BIN)/python -m benchmarks.step

# An explicit PYTHON is used as it is, without a virtual environment or network access.
ifeq ($(origin PYTHON),file)
gpu-check: $(VENV)/.with-cuda,bench
	$(BIN)/python -m benchmarks.gpu_check $(ARGS)
else
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check $(ARGS)
endif

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.$(if $(filter base,$*),,[$*])'
	touch $@
