VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
version_of = $(shell $(1) -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: run test test-slow test-cluster lint bench reproduce

run: .venv/installed
	$(BIN)/rl-service tune tuned_examples/smirl_humanoid.yaml

test: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-slow: .venv/installed-outside
	$(BIN)/pytest -m slow

test-cluster: .venv/installed
	$(BIN)/pytest -m cluster

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench .venv-peers/installed
	$(BIN)/python -m benchmarks.race

reproduce: .venv/installed-envpool
	$(BIN)/rl-service tune tuned_examples/*.yaml --fresh
	$(BIN)/python docs/generate_curves.py
	$(BIN)/rl-service report tuned_examples/*.yaml --check

# A .venv that is missing, broken or of another Python is made anew.
ifneq ($(call version_of,$(BIN)/python),$(VERSION))
.PHONY: .venv/pyvenv.cfg
endif

.venv/pyvenv.cfg:
	$(if $(filter $(VERSION),$(call version_of,$(PYTHON))),,$(error rl-service needs Python $(VERSION). Get it with `uv python install $(VERSION)` or `pyenv install $(VERSION)`, or name yours with PYTHON=/path/to/python))
	$(PYTHON) -m venv --clear .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(INSTALL) --editable '.[test]'
	touch $@

.venv-peers/installed: benchmarks/older_peers.txt | .venv/installed-bench
	$(BIN)/uv venv --quiet --clear --python 3.11 .venv-peers
	$(BIN)/uv pip install --quiet --python .venv-peers --requirement $< --override benchmarks/older_peers_overrides.txt
	touch $@

.venv/installed-%: .venv/installed
	$(INSTALL) --editable '.[$*]'
	touch $@
