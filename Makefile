PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# DRIVER=pocl, intel or oclgrind chooses one. Without it, the first that works is used.
ON_DRIVER = $(BIN)/python tools/driver.py $(if $(DRIVER),--only $(DRIVER))

.PHONY: demo test test-all lint coverage compat compat-all matrix oclgrind soak bench check-install driver bytecode

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q --no-input -e ".[test,lint]"
	touch $@

driver: $(VENV)/installed
	@$(ON_DRIVER)

demo: $(VENV)/installed
	@$(ON_DRIVER) $(BIN)/python examples/demo.py

# Hundreds of tests start a process, which without these files would compile membrane each time.
bytecode: $(VENV)/installed
	@$(BIN)/python -m compileall -q membrane tests _membrane_settings.py pytest_membrane.py

test: bytecode
	$(ON_DRIVER) $(BIN)/python -m pytest -q -m "not exhaustive" $(TESTS)

test-all: bytecode
	$(ON_DRIVER) $(BIN)/python -m pytest -q $(TESTS)

oclgrind:
	$(MAKE) test DRIVER=oclgrind

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/python tools/check_examples.py

coverage: bytecode
	$(BIN)/coverage erase
	$(ON_DRIVER) $(BIN)/coverage run -m pytest -q
	$(BIN)/coverage combine -q
	$(BIN)/python tools/check_coverage.py

compat: $(VENV)/installed
	$(ON_DRIVER) $(BIN)/python tools/compat.py

compat-all: $(VENV)/installed
	$(ON_DRIVER) $(BIN)/python tools/compat.py --all

matrix: $(VENV)/installed
	$(BIN)/python tools/matrix.py

soak: $(VENV)/installed
	MALLOC_MMAP_THRESHOLD_=1048576 $(ON_DRIVER) timeout 900 $(BIN)/python benchmarks/soak.py

bench: $(VENV)/installed
	$(ON_DRIVER) $(BIN)/python benchmarks/bytecodes.py
	$(ON_DRIVER) $(BIN)/python benchmarks/ratios.py
	$(ON_DRIVER) $(BIN)/python benchmarks/costs.py
	$(ON_DRIVER) $(BIN)/python benchmarks/scale.py
	$(ON_DRIVER) $(BIN)/python benchmarks/watching.py
	$(ON_DRIVER) $(BIN)/python benchmarks/plugin.py
	$(ON_DRIVER) $(BIN)/python benchmarks/checking.py

check-install: $(VENV)/installed
	PYTHON=$(PYTHON) $(ON_DRIVER) sh tools/check_install.sh
