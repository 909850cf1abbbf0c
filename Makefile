# Needs Python 3.11 or newer, make and a C compiler. Everything else is installed into $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
CYTHON := $(shell find fluxion graphs sidecar -name '*.pyx' -o -name '*.pxd')
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: demo install test lint format proto dist clean

demo: install
	$(BIN)/kubeflux demo

install: $(VENV)/.installed

test: lint
	$(BIN)/pytest --numprocesses 3 --dist loadfile

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/cython-lint $(CYTHON)
	$(BIN)/lint-imports

format: $(VENV)/.tools
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

proto: $(VENV)/.tools
	$(BIN)/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. sidecar/proto/*.proto

dist: $(VENV)/.tools
	$(BIN)/python -m build

clean:
	rm -rf $(VENV) .build dist *.egg-info
	find fluxion graphs sidecar -name '*.so' -delete

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt setup.py $(CYTHON) | $(BIN)/pip
	@echo "Installing dependencies and compiling the matcher..."
	$(PIP) setuptools Cython
	$(PIP) --no-build-isolation --editable .
	@touch $@

$(VENV)/.tools: $(VENV)/.installed
	$(PIP) --no-build-isolation --editable '.[dev]'
	@touch $@
