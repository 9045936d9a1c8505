PYTHON ?= python3
BIN := .venv/bin

.PHONY: protos
protos:
	$(BIN)/python scripts/generate_stubs.py
