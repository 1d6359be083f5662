PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint coverage compat compat-all matrix oclgrind soak bench check-install driver

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q --no-input -e ".[pocl,test,lint]"
	touch $@

driver: $(VENV)/installed
	@$(BIN)/python tools/check_driver.py

demo: driver
	@$(BIN)/python examples/demo.py

test: driver
	$(BIN)/python -m pytest -q

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/mypy --strict

coverage: driver
	$(BIN)/coverage erase
	$(BIN)/coverage run -m pytest -q
	$(BIN)/coverage combine -q
	$(BIN)/python tools/check_coverage.py

compat: driver
	$(BIN)/python tools/compat.py

compat-all: driver
	$(BIN)/python tools/compat.py --all

matrix: $(VENV)/installed
	$(BIN)/python tools/matrix.py

oclgrind: $(VENV)/installed
	$(BIN)/python tools/matrix.py --oclgrind

soak: driver
	MALLOC_MMAP_THRESHOLD_=1048576 timeout 900 $(BIN)/python benchmarks/soak.py

bench: driver
	$(BIN)/python benchmarks/ratios.py
	$(BIN)/python benchmarks/costs.py
	$(BIN)/python benchmarks/scale.py

check-install:
	PYTHON=$(PYTHON) sh tools/check_install.sh
