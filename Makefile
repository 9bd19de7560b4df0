PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test bench avalanche

# Starts afresh, so that the demo always shows a whole run.
demo: .venv/.core
	@rm -rf runs/demo
	@$(BIN)/retadapt compare flights --out runs/demo

test: .venv/.everything
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist worksteal

bench: .venv/.everything
	$(BIN)/python -m benchmarks $(ONLY)

# A peer for the benchmark. It needs torchvision, so it has an environment of its own (6 GB).
avalanche:
	$(PYTHON) -m venv .venv-avalanche
	.venv-avalanche/bin/python -m pip install --quiet avalanche-lib torch==2.14.1 torchvision==0.29.1

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing retadapt into .venv. The first run also compiles its loops."
	@$(INSTALL) .
	@touch $@

.venv/.everything: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[dask,torch,hf,rl,metaworld,dev]"
	@touch $@ .venv/.core
