PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Each worker takes a run of neighbouring tests, which mostly share their compiled code.
PYTEST := $(BIN)/python -m pytest -n 2 --dist worksteal
SOURCES := $(shell find api models inference experiments -type f -not -path '*/__pycache__/*' | sort)

.PHONY: demo test test-all lint bench install

demo: install
	$(BIN)/stickbreak demo -o results/demo

# Most tests spend their time compiling, which XLA's optimiser nearly doubles. Those that draw for long need it.
test: install
	JAX_DISABLE_MOST_OPTIMIZATIONS=1 $(PYTEST) -m "not many_draws and not long"
	$(PYTEST) -m "many_draws and not long"

test-all: install
	$(PYTEST)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p stickbreak

bench: install
	$(BIN)/python -m pip install --quiet -e '.[bench]' --config-settings editable_mode=strict
	$(BIN)/python -m stickbreak.experiments.benchmarks

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

install: $(VENV)/installed

# A strict editable install links each file, which lets mypy see the package. So it is redone when files change.
$(VENV)/installed: pyproject.toml $(SOURCES) | $(BIN)/python
	rm -rf build
	$(BIN)/python -m pip install --quiet -e '.[dev]' --config-settings editable_mode=strict
	touch $@
