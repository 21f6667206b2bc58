PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The extra that suits this machine's NVIDIA driver, if it has one.
CUDA ?= $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: \(1[23]\).*/cuda\1/p')
HAS_CUDA := $(CUDA:%=$(VENV)/has-%)

.PHONY: demo test test-tools coverage lint bench

# Pass your own elevation model as `make demo DEM=heights.npy`.
demo: $(VENV)/has-demo $(HAS_CUDA)
	$(BIN)/python examples/terrain.py $(if $(value DEM),"$$DEM")

test-tools: $(VENV)/has-test,distributed,$(or $(CUDA),nvrtc)

test: test-tools
	$(BIN)/python -m pytest -q -n auto --dist worksteal

coverage: test-tools
	$(BIN)/python -m pytest -q -n auto --dist worksteal --cov

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/has-bench $(VENV)/has-distributed $(HAS_CUDA)
	$(BIN)/python -m benchmarks.backends.cpu
	$(BIN)/python -m benchmarks.frontend.scripts
	$(BIN)/python -m benchmarks.frontend.startup
	$(BIN)/python -m benchmarks.backends.distributed
	$(BIN)/python -m benchmarks.backends.mixed_precision
	$(BIN)/python -m benchmarks.autodiff.gradients
	$(BIN)/python -m benchmarks.autodiff.torch_bridge
	$(BIN)/python -m benchmarks.runtime.targets cpu wasm
	$(BIN)/python -m benchmarks.training.steps
	$(if $(CUDA),$(BIN)/python -m benchmarks.training.steps --device cuda)
	$(if $(CUDA),$(BIN)/python -m benchmarks.backends.gpu)
	$(if $(CUDA),$(BIN)/python -m benchmarks.backends.auto)
	$(if $(CUDA),$(BIN)/python -m benchmarks.runtime.targets --baseline cupy cuda opencl webgpu)
	$(if $(CUDA),$(BIN)/python -m benchmarks.autodiff.gradients --device cuda)
	$(if $(CUDA),$(BIN)/python -m benchmarks.backends.mixed_precision --device cuda --mebibytes 4096 --side 8192)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
