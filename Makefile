PYTHON ?= python3
BIN := .venv/bin
INTERCEPT_VENV := .cache/intercept-venv
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode

.PHONY: demo test test-intercept lint docs lock demo-recording

demo: .venv/installed
	$(BIN)/modeltap demo

test: .venv/installed
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal

test-intercept: $(INTERCEPT_VENV)/installed
	$(INTERCEPT_VENV)/bin/pytest -q tests/receivers/proxy/intercept

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python -m tools.generate_reference

# Each target runs one module of e2e/, which installs the programs that it needs into .cache/.
e2e-%: .venv/e2e-installed
	$(BIN)/python -m e2e.$*

e2e-intercept e2e-guard: e2e-%: .venv/e2e-installed $(INTERCEPT_VENV)/installed
	$(BIN)/python -m e2e.$*

e2e-node: .venv/installed e2e/node/node_modules
	$(BIN)/python -m e2e.node

e2e-ingest: .venv/e2e-installed e2e/node/node_modules
	$(BIN)/python -m e2e.ingest

e2e/node/node_modules: e2e/node/package.json
	npm install --prefix e2e/node --engine-strict --ignore-scripts --no-package-lock --no-audit --no-fund
	touch $@

demo-recording: .venv/e2e-installed
	$(BIN)/python -m e2e.record_demo

COMPILE := $(BIN)/uv pip compile --quiet --generate-hashes --no-header $(LOCK_FLAGS)

# `make lock LOCK_FLAGS=--upgrade` locks the latest releases.
# mitmproxy caps the version of cryptography, so it has a separate lock, for the image and CI.
lock: $(BIN)/uv
	$(COMPILE) --universal pyproject.toml --group dev --output-file requirements.lock
	$(COMPILE) --universal --group e2e --constraints requirements.lock --output-file e2e/requirements.lock
	$(COMPILE) --universal --python-version 3.13 --group rotel --output-file e2e/rotel.lock
	$(COMPILE) --universal --python-version 3.13 --group litellm --output-file e2e/litellm.lock
	$(COMPILE) --python-platform linux pyproject.toml --group dev --extra intercept --output-file intercept.lock

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv==0.14.1

.venv/installed: $(BIN)/uv pyproject.toml requirements.lock
	$(INSTALL) --python $(BIN)/python --require-hashes -r requirements.lock
	$(INSTALL) --python $(BIN)/python --no-deps --editable .
	touch $@

.venv/e2e-installed: .venv/installed e2e/requirements.lock
	$(INSTALL) --python $(BIN)/python --require-hashes -r e2e/requirements.lock
	touch $@

$(INTERCEPT_VENV)/installed: $(BIN)/uv pyproject.toml intercept.lock
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(INTERCEPT_VENV)
	$(INSTALL) --python $(INTERCEPT_VENV) --require-hashes -r intercept.lock
	$(INSTALL) --python $(INTERCEPT_VENV) --no-deps --editable .
	touch $@
