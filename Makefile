PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PYTEST := $(BIN)/python -m pytest -q
APART := not browser and not install

.PHONY: setup run ui lint smoke test test-all test-ui test-install bench

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

run: $(READY)
	$(BIN)/python run.py algo=impala +sweep

ui: $(READY)
	$(BIN)/python run.py ui

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

smoke: $(READY)
	$(PYTEST) -m "smoke and not full"

test: lint
	$(PYTEST) -m "not full and $(APART)"

test-all: lint
	$(PYTEST) -m "$(APART)"

# Needs Chromium on PATH, or named by CHROMIUM.
test-ui: $(READY)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[browser]"
	$(PYTEST) -m browser

test-install: $(READY)
	$(PYTEST) -m install

bench: $(READY)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[bench]"
	$(BIN)/python benchmarks/speed.py
