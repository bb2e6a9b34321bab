PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: run test test-slow test-cluster lint bench reproduce

run: .venv/installed
	$(BIN)/rl-service tune tuned_examples/smirl_humanoid.yaml

test: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-slow: .venv/installed
	$(BIN)/pytest -m slow

test-cluster: .venv/installed-cluster
	$(BIN)/pytest -m cluster

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks.race

reproduce: .venv/installed
	$(BIN)/rl-service tune tuned_examples/*.yaml --fresh
	$(BIN)/rl-service report tuned_examples/*.yaml --check

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable '.[test]'
	touch $@

.venv/installed-%: .venv/installed
	$(INSTALL) --editable '.[$*]'
	touch $@
