PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
ARGS ?=
ONLY ?= *

.PHONY: setup book test bench lab

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/hf download --quiet amazon/chronos-bolt-tiny 2> /dev/null || echo "Going on without Chronos-Bolt."
	touch $@

book: $(READY)
	$(BIN)/advbook build $(ARGS)

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest $(ARGS)

bench: $(READY)
	TQDM_DISABLE=1 $(BIN)/pytest -q tests/benchmarks/test_$(ONLY).py

lab: $(READY)
	$(BIN)/jupyter lab notebooks
