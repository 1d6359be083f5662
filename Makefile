PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# DRIVER=pocl, intel, rusticl or oclgrind chooses one. Without it, the first that works is used.
ON_DRIVER = $(BIN)/python tools/driver.py $(if $(DRIVER),--only $(DRIVER))

# PYTHON_VERSION=3.10 runs a target on that Python, in an environment of its own.
ifdef PYTHON_VERSION
PYTHON = $$(python3 tools/interpreter.py $(PYTHON_VERSION))
VENV = build/venv$(PYTHON_VERSION)
endif

# Hundreds of tests start a process, and each would compile what it imports. pip need not compile
# the rest.
unexport PYTHONDONTWRITEBYTECODE
INSTALL = $(BIN)/python -m pip install -q --no-input --no-compile

.PHONY: bench check-install compat compat-all coverage demo driver lint measure soak test test-all

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) -e ".[test]" $(PINS)
	touch $@

$(VENV)/linters: $(VENV)/installed
	$(INSTALL) -e ".[lint]"
	touch $@

driver: $(VENV)/installed
	@$(ON_DRIVER)

demo: $(VENV)/installed
	@$(ON_DRIVER) $(BIN)/python examples/demo.py

# TESTS="tests/control -k scope" selects some.
test: $(VENV)/installed
	$(ON_DRIVER) $(BIN)/python -m pytest -q -m "not exhaustive" $(TESTS)

test-all: $(VENV)/installed
	$(ON_DRIVER) $(BIN)/python -m pytest -q $(TESTS)

lint: $(VENV)/linters
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/python tools/check_examples.py

# Several runs of `measure`, as on different drivers, add up until `coverage` has judged them.
measure: $(VENV)/installed
	$(ON_DRIVER) $(BIN)/coverage run -m pytest -q -m "not unmeasured" $(TESTS)

coverage: measure
	$(BIN)/coverage combine -q
	$(BIN)/python tools/check_coverage.py

compat: $(VENV)/installed
	$(ON_DRIVER) $(BIN)/python tools/compat.py

compat-all: $(VENV)/installed
	$(ON_DRIVER) $(BIN)/python tools/compat.py --all

soak: $(VENV)/installed
	MALLOC_MMAP_THRESHOLD_=1048576 $(ON_DRIVER) timeout 900 $(BIN)/python benchmarks/soak.py $(ROUNDS)

bench: $(VENV)/installed
	$(ON_DRIVER) $(BIN)/python benchmarks/bytecodes.py
	$(ON_DRIVER) $(BIN)/python benchmarks/ratios.py
	$(ON_DRIVER) $(BIN)/python benchmarks/costs.py
	$(ON_DRIVER) $(BIN)/python benchmarks/scale.py
	$(ON_DRIVER) $(BIN)/python benchmarks/watching.py
	$(ON_DRIVER) $(BIN)/python benchmarks/plugin.py
	$(ON_DRIVER) $(BIN)/python benchmarks/checking.py
	$(ON_DRIVER) $(BIN)/python benchmarks/replay.py
	$(ON_DRIVER) $(BIN)/python benchmarks/profiling.py

check-install: $(VENV)/installed
	PYTHON=$(PYTHON) $(ON_DRIVER) sh tools/check_install.sh
