PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The extra that suits this machine's NVIDIA driver, if it has one.
CUDA ?= $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: \(1[23]\).*/cuda\1/p')
HAS_CUDA := $(CUDA:%=$(VENV)/has-%)

NATIVE_SOURCES := setup.py $(wildcard arrayproto/common/native/*.[ch] arrayproto/common/native/*/*.[ch])
SANITIZED := build/sanitized

.PHONY: demo test test-tools test-without-native test-sanitized coverage lint bench
.PHONY: test-wheel test-matrix test-versions test-versions-short test-windows test-arm64

# Pass your own elevation model as `make demo DEM=heights.npy`.
demo: $(VENV)/has-demo $(HAS_CUDA)
	$(BIN)/python examples/terrain.py $(if $(value DEM),"$$DEM")

test-tools: $(VENV)/has-test,distributed,$(or $(CUDA),nvrtc)

test: test-tools
	$(BIN)/python -m pytest -q -n auto --dist worksteal

# The Python path is the reference, and all there is where no C compiler was found.
test-without-native: test-tools
	ARRAYPROTO_NATIVE=0 $(BIN)/python -m pytest -q -n auto --dist worksteal tests/conformance \
		tests/test_protocol.py --only cpu --only auto

# Runs a copy of the package whose core has AddressSanitizer and UBSan. It needs GCC on Linux.
test-sanitized: test-tools
	rm -rf $(SANITIZED) && mkdir -p $(SANITIZED)
	cp -r arrayproto tests examples conftest.py setup.py setup.cfg pyproject.toml README.md LICENSE $(SANITIZED)
	cd $(SANITIZED) && rm -f arrayproto/common/*.so && \
		CFLAGS="-g -UNDEBUG -fno-wrapv -fsanitize=address,undefined -fno-sanitize-recover=all" \
		$(abspath $(BIN))/python setup.py --quiet build_ext --inplace
	cd $(SANITIZED) && PYTHONPATH=. PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
		$(abspath $(BIN))/python -m pytest -q --capture=sys --require native tests/core/test_native*.py \
		tests/core/test_threads.py tests/frontend/test_boundary.py tests/frontend/test_accelerate*.py \
		tests/frontend/loops tests/conformance/test_masks.py tests/conformance/test_on_pieces.py \
		tests/conformance/test_scatters.py tests/runtime/gpu/test_direct.py

test-wheel:
	PYTHON=$(PYTHON) tests/platforms/wheel.sh

test-matrix: test-versions test-arm64 test-windows

# These fetch their own Pythons with micromamba, into build/versions.
test-versions:
	$(PYTHON) tests/platforms/versions.py

test-versions-short:
	$(PYTHON) tests/platforms/versions.py --short oldest newest

# These cross-compile the core, and run its tests under Wine or qemu. They need x86-64 Debian.
test-windows test-arm64: test-%:
	PYTHON=$(PYTHON) tests/platforms/$*.sh

coverage: test-tools
	$(BIN)/python -m pytest -q -n auto --dist worksteal --cov

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/has-bench $(VENV)/has-distributed $(HAS_CUDA)
	$(BIN)/python -m benchmarks.backends.cpu
	$(BIN)/python -m benchmarks.backends.cpu --irregular
	$(BIN)/python -m benchmarks.core.sizes
	$(BIN)/python -m benchmarks.frontend.scripts
	$(BIN)/python -m benchmarks.frontend.startup
	$(BIN)/python -m benchmarks.frontend.calls
	$(BIN)/python -m benchmarks.frontend.loops
	$(BIN)/python -m benchmarks.backends.distributed
	$(BIN)/python -m benchmarks.backends.mixed_precision
	$(BIN)/python -m benchmarks.autodiff.gradients
	$(BIN)/python -m benchmarks.autodiff.torch_bridge
	$(BIN)/python -m benchmarks.runtime.targets cpu wasm
	$(BIN)/python -m benchmarks.training.steps
	$(BIN)/python -m benchmarks.training.int8
	$(if $(CUDA),$(BIN)/python -m benchmarks.training.steps --device cuda)
	$(if $(CUDA),$(BIN)/python -m benchmarks.training.int8 --device cuda)
	$(if $(CUDA),$(BIN)/python -m benchmarks.backends.gpu)
	$(if $(CUDA),$(BIN)/python -m benchmarks.backends.gpu --irregular)
	$(if $(CUDA),$(BIN)/python -m benchmarks.autodiff.torch_bridge --device cuda)
	$(if $(CUDA),$(BIN)/python -m benchmarks.backends.auto)
	$(if $(CUDA),$(BIN)/python -m benchmarks.runtime.targets --baseline cupy cuda opencl webgpu)
	$(if $(CUDA),$(BIN)/python -m benchmarks.autodiff.gradients --device cuda)
	$(if $(CUDA),$(BIN)/python -m benchmarks.backends.mixed_precision --device cuda --mebibytes 4096 --side 8192)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml setup.cfg $(NATIVE_SOURCES) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
