# Every target sets up what it needs, in .venv.
PYTHON ?= python3
PYTHONS ?= python3.14 python3.15
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet
KERNELS := CMakeLists.txt pyproject.toml mlp_fast/_version.py $(shell find src -type f)
NATIVE_TESTS := $(addprefix tests/test_,kernels.py kernels_of_blocks.py kernels_of_tables.py bfloat16.py activation_accuracy.py numbers.py threads.py \
	average.py bfgs.py fit_jacobians.py soap.py)
HELD_TO_avx2 := MLP_FAST_ISA=avx2 OPENBLAS_CORETYPE=Haswell NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR" \
	ATEN_CPU_CAPABILITY=avx2 MKL_ENABLE_INSTRUCTIONS=AVX2 ONEDNN_MAX_CPU_ISA=AVX2 \
	XLA_FLAGS="--xla_cpu_max_isa=AVX2 --xla_cpu_experimental_ynn_fusion_type="
# These two variables would pin the peers' BLAS to settings that are not its best.
BENCH := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(HELD_TO_$(ISA)) $(BIN)/python

.PHONY: demo test lint docs bench peers sanitize wheels emulate compilers walkthrough

demo: .venv/built .venv/sklearn
	$(BIN)/python -m examples.demo

test: .venv/built .venv/test
	$(BIN)/python -m pytest -q

lint: .venv/built .venv/test .venv/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(CURDIR)/$(BIN):$$PATH" cython-lint $(shell find src -name '*.p??')
	$(BIN)/python tools/kernel_imports.py
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes the API reference from the docstrings.
docs: .venv/built .venv/test
	$(BIN)/python -m tools.api_reference

# ONLY picks tables, as in `make bench ONLY="training or serving"`. ISA=avx2 holds every library to AVX2.
bench: .venv/built .venv/bench
	mkdir -p build
	$(BENCH) -m pytest -q benchmarks -k "$(ONLY)" --benchmark-quiet --benchmark-json build/benchmarks.json
	$(BENCH) -m benchmarks.report build/benchmarks.json

# Without these, the benchmarks leave out PyTorch, JAX and ONNX Runtime.
peers: .venv/peers

sanitize: .venv/built .venv/test
	$(INSTALL) --no-deps --upgrade --target build/sanitized -C cmake.define.MLP_FAST_SANITIZE=ON .
	PYTHONPATH=build/sanitized ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
	$(BIN)/python -m pytest -q --timeout 1200 tests/test_kernels*.py tests/test_bfloat16.py tests/test_step.py \
	tests/test_average.py tests/test_bfgs.py tests/test_fit_jacobians.py tests/test_soap.py tests/test_standardize.py

# Leaves the sdist and a wheel for each of PYTHONS in dist/.
wheels: .venv/packaging
	tools/packages.sh $(PYTHONS)

emulate: .venv/built .venv/test .venv/packaging
	tools/emulate.sh

# Needs Clang and its libomp.
compilers: .venv/built .venv/test
	CC=clang $(INSTALL) --no-deps --upgrade --target build/clang .
	PYTHONPATH=build/clang $(BIN)/python -m pytest -q $(NATIVE_TESTS)
	$(INSTALL) --no-deps --upgrade --target build/serial -C cmake.define.MLP_FAST_OPENMP=OFF .
	PYTHONPATH=build/serial $(BIN)/python -m pytest -q $(NATIVE_TESTS)

walkthrough: .venv/built .venv/test .venv/bench .venv/lint
	$(BIN)/python tools/walkthrough.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/built: $(KERNELS) | $(BIN)/pip
	$(INSTALL) .
	touch $@

# An extra's packages. The kernels are not built again for it.
.venv/%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -c "import tomllib; project = tomllib.load(open('$<', 'rb'))['project']; \
	print(*project['optional-dependencies']['$*'], sep='\n')" > $@.txt
	$(INSTALL) -r $@.txt
	touch $@
