PYTHON ?= python3
BIN := .venv/bin
BUF := js/node_modules/.bin/buf
JS_SOURCES := js/package-lock.json js/bundle.mjs $(wildcard js/entries/*)

.PHONY: install system demo test lint protos lock

install: system .venv/.installed

system:
	@scripts/install_system_packages.sh

js/node_modules/.installed: js/package-lock.json
	cd js && npm ci --no-audit --no-fund --loglevel=error
	@touch $@

.venv/.installed: pyproject.toml requirements.lock js/node_modules/.installed $(JS_SOURCES)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock uv
	$(BIN)/python scripts/uv_pip.py install --quiet --requirements requirements.lock
	$(BIN)/python scripts/uv_pip.py install --quiet --no-deps --reinstall --editable .
	@touch $@

demo: install
	$(BIN)/python examples/demo/pipeline.py

test: install
	$(BIN)/pytest -q

.PHONY: test-base test-s3

test-base: install
	$(BIN)/pytest -q -s tests/builder/whole_base.py

# SeaweedFS's `weed` from PATH, or else from conda-forge.
test-s3: export PATH := $(PATH):$(CURDIR)/.venv/seaweedfs/bin
test-s3: install
	@command -v weed >/dev/null || micromamba create --quiet --yes --prefix $(CURDIR)/.venv/seaweedfs --channel conda-forge seaweedfs
	$(BIN)/pytest -q tests/builder/on_s3.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy tests/client/typed_use.py examples/demo/pipeline.py
	$(BIN)/lint-imports
	$(BUF) lint
	$(BIN)/python scripts/generate_stubs.py --check

protos:
	$(BIN)/python scripts/generate_stubs.py

lock:
	$(BIN)/python scripts/uv_pip.py compile --quiet --universal --python-version 3.11 --no-header \
		--no-annotate --all-extras --group dev pyproject.toml --output-file requirements.lock

.PHONY: test-providers test-live

test-providers: install
	SEALRUN_TEST_PROVIDERS=all $(BIN)/pytest -q tests/providers

# Makes, and pays for, real machines at each provider whose key is set.
test-live: install
	SEALRUN_TEST_PROVIDERS=live $(BIN)/pytest -q tests/providers/test_backends.py tests/providers/thorough/test_backends.py
