PYTHON ?= $(shell command -v python3.15 || echo python3)
BIN := .venv/bin
# The tests start clforge hundreds of times, and each start is faster with cached bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-windows lint bench clean

demo: .venv/installed
	$(BIN)/clforge build --config examples/blur/clforge.toml
	$(BIN)/clforge test --config examples/blur/clforge.toml
	$(BIN)/clforge test --config examples/hip/clforge.toml
	$(BIN)/pytest --quiet examples/blur

test: .venv/ready
	$(BIN)/pytest -n auto --dist worksteal

test-windows: .venv/ready
	$(BIN)/pytest tests/windows/suite.py

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: .venv/ready
	$(BIN)/python -m benchmarks.speed $(BENCH)

clean:
	rm -rf .venv build examples/*/build

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable . pytest
	touch $@

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
