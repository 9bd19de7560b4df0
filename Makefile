PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test bench

# Starts afresh, so that the demo always shows a whole run.
demo: .venv/.core
	@rm -rf runs/demo
	@$(BIN)/retadapt compare flights --out runs/demo

test: .venv/.everything
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2

bench: .venv/.everything
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing retadapt into .venv. The first run also compiles its loops."
	@$(INSTALL) .
	@touch $@

.venv/.everything: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[dask,torch,rl,dev]"
	@touch $@ .venv/.core
