PYTHON ?= python3
BIN := .venv/bin

.PHONY: install train test test-more lint results docs site

install: .venv/installed

# The main job, on a Ray cluster of this machine. For example: make train ARGS="seed=1"
train: install
	$(BIN)/python launch/usfa.py $(ARGS)

test: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

# docs/development.md says what these need.
test-more: install
	$(BIN)/python -m pytest -m 'slow or system' $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# It takes hours. Stop it at any time, and run it again to go on.
results: install
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m benchmarks.all $(ARGS)
	$(MAKE) docs

docs: install
	$(BIN)/python -m scripts.manual
	$(MAKE) site

site: install
	$(BIN)/mkdocs build

# Without compat, a script beside this folder would import the folder itself as the package.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]' \
		--config-settings editable_mode=compat
	touch $@
