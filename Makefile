PYTHON ?= python3
BIN := .venv/bin

# pip installs without bytecode, so Python must be allowed to keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint docs pins

demo: .venv/.collector
	$(BIN)/spanloop demo $(ARGS)

# Files go out in their own order, which puts the long ones first. xdist would put those with few tests last.
PYTEST := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

test: .venv/.dev
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: .venv/.dev
	$(PYTEST) -m slow $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/python docs/generate.py

# Moves every pin to its newest release. Needs uv.
pins:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.10 --upgrade \
		--no-header --no-annotate --quiet --output-file constraints.txt

# One stamp for each extra, so that the demo does not wait for the test tools.
.venv/.%: pyproject.toml constraints.txt
	@echo "Installing spanloop[$*] into .venv. The first time, this takes a minute or two."
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --constraint constraints.txt --editable ".[$*]"
	@touch $@
