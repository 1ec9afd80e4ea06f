PYTHON ?= python3
BIN := .venv/bin
RUNS := .venv/.runs
READY := .venv/.ready
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := $(BIN)/python -m pytest -q
SHARED := --numprocesses 2 --dist worksteal
APART := not browser and not install

.PHONY: setup run ui docs manual lint style smoke test test-all test-newest test-ui test-install bench

setup: $(READY)

# What a run needs, on either engine.
$(RUNS): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) ".[rllib]"
	touch $@

# With every extra, and the tools of the tests.
$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) ".[dev]"
	touch $(RUNS) $@

run: $(RUNS)
	$(BIN)/python run.py algo=impala +sweep

ui: $(RUNS)
	$(BIN)/python run.py ui

docs: $(RUNS)
	$(BIN)/python docs/keys.py

manual: $(READY)
	$(BIN)/python docs/manual.py
	$(BIN)/zensical build --clean --strict

lint: $(READY)
	$(MAKE) --no-print-directory --jobs 2 types-linux types-win32 types-darwin style

style:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

types-%:
	$(BIN)/mypy --platform $* --cache-dir .mypy_cache/$*

smoke: $(READY)
	$(PYTEST) -m "smoke and not full"

test: lint manual
	$(PYTEST) $(SHARED) -m "not full and $(APART)"

test-all: lint manual
	$(PYTEST) $(SHARED) -m "$(APART)"

# Without RLlib, which pins Gymnasium, and without constraints.txt.
test-newest:
	$(PYTHON) -m venv .venv-newest
	.venv-newest/bin/python -m pip install --quiet --upgrade --upgrade-strategy eager --editable ".[all,test]"
	.venv-newest/bin/python -m pytest -q $(SHARED) -m "not full and $(APART)"

# Needs Chromium on PATH, or named by CHROMIUM.
test-ui: $(READY)
	$(INSTALL) ".[browser]"
	$(PYTEST) -m browser

test-install: $(READY)
	$(PYTEST) -m install

bench: $(READY)
	$(INSTALL) ".[bench]"
	$(BIN)/python benchmarks/compiled_envs.py
	$(BIN)/python benchmarks/own_code.py
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/off_policy.py
	$(BIN)/python benchmarks/memory_and_pixels.py
