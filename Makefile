PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test quick lint dashboards bench soak

demo: $(VENV)/.installed
	$(BIN)/model-monitor demo $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/pytest $(ARGS)

quick: $(VENV)/.installed-dev
	$(BIN)/pytest -m quick -n auto $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

dashboards: $(VENV)/.installed-dev
	$(BIN)/python deploy/grafana/generate.py

# These read ../shared, and start their own servers: see docs/performance.md.
bench: $(VENV)/.installed-dev
	$(BIN)/python -m tests.benchmarks.reference $(ARGS)

bench-%: $(VENV)/.installed-dev
	$(BIN)/python -m tests.benchmarks.$* $(ARGS)

soak: $(VENV)/.installed-dev
	SOAK_KILLS=100 SOAK_CYCLES=5000 $(BIN)/pytest -k soak $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ $(VENV)/.installed
