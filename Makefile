PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench

# Pass your own elevation model as `make demo DEM=heights.npy`.
demo: $(VENV)/has-demo
	$(BIN)/python examples/terrain.py $(if $(value DEM),"$$DEM")

test: $(VENV)/has-test
	$(BIN)/python -m pytest -q -n auto

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/has-bench
	$(BIN)/python benchmarks/run.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
