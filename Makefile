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
	$(BIN)/python benchmarks/run.py
	$(BIN)/python benchmarks/run_scripts.py
	$(BIN)/python benchmarks/run_distributed.py
	$(BIN)/python benchmarks/run_mixed.py
	$(BIN)/python benchmarks/run_gradients.py
	$(BIN)/python benchmarks/run_torch.py
	$(BIN)/python benchmarks/run_targets.py cpu wasm
	$(BIN)/python benchmarks/run_training.py
	$(if $(CUDA),$(BIN)/python benchmarks/run_training.py --device cuda)
	$(if $(CUDA),$(BIN)/python benchmarks/run_gpu.py)
	$(if $(CUDA),$(BIN)/python benchmarks/run_auto.py)
	$(if $(CUDA),$(BIN)/python benchmarks/run_targets.py --baseline cupy cuda opencl webgpu)
	$(if $(CUDA),$(BIN)/python benchmarks/run_gradients.py --device cuda)
	$(if $(CUDA),$(BIN)/python benchmarks/run_mixed.py --device cuda --mebibytes 4096 --side 8192)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
