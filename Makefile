PYTHON ?= python3
QUERY ?= List 5 UK politicians born in London
# QUERY is passed unexpanded through the environment, so that neither make nor the shell interprets quotes or dollars.
override export QUERY := $(value QUERY)
WORKERS ?= 2
BIN := .venv/bin
INSTALL := $(BIN)/pip install --constraint constraints.txt
# Each file runs in one worker, so its models load once. One PyTorch thread per worker avoids CPU oversubscription.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile
UV := .cache/uv/bin/uv

.PHONY: run test test-unit docs lock

run: .venv/.run
	@$(BIN)/cove ask --evidence examples/politicians -- "$$QUERY"

test: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(PYTEST)

test-unit: .venv/.test
	$(PYTEST) --unit --allow-hosts localhost,127.0.0.1,::1 --allow-unix-socket

docs: .venv/.test
	$(BIN)/python scripts/generate_api_reference.py

# uv keeps the pins that constraints.txt already has. To upgrade one: make lock LOCK_FLAGS="--upgrade-package NAME"
lock: $(UV)
	$(UV) pip compile pyproject.toml --all-extras --universal --python-version 3.11 --no-annotate --quiet \
		--custom-compile-command "make lock" --output-file constraints.txt $(LOCK_FLAGS)

# uv has its own environment, because .venv cannot be installed while constraints.txt conflicts with pyproject.toml.
$(UV):
	$(PYTHON) -m venv .cache/uv
	.cache/uv/bin/pip install uv==0.14.1

# PyTorch is installed first, at the version that the figures in docs/ were measured with.
.venv/.run: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) torch==2.13.0
	$(INSTALL) -e ".[local,search]"
	touch $@

.venv/.test: .venv/.run
	$(INSTALL) -e ".[local,search,files,serve,mcp,community,dev]"
	touch $@
