# Needs Python 3.11 or newer, make and a C compiler. Everything else is installed into $(VENV).
PYTHON ?= python3
VENV ?= .venv
DOCKER ?= docker
IMAGE ?= kubeflux:0.1.0
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
CYTHON := $(shell find fluxion graphs sidecar -name '*.pyx' -o -name '*.pxd')
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: demo install test browser test-kind lint format proto manifest image dist clean

demo: install
	$(BIN)/kubeflux demo

install: $(VENV)/.installed

# The tests start many processes. Where PYTHONDONTWRITEBYTECODE is set, each would compile the source anew.
# Many tests wait for a control plane, so there are more workers than cores.
test: lint browser
	$(BIN)/python -m compileall -q fluxion graphs jobspec kubeflux kuberuntime sidecar
	$(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder

# For the page's test, which is skipped, with the reason, where this finds none and cannot install Debian's.
browser:
	@command -v chromium || command -v chromium-browser || command -v google-chrome || \
	{ apt-get update -qq && apt-get install -qq --no-install-recommends chromium > /dev/null; } || true

# pytest-kind's own default is a Kubernetes that is too old for the chart.
test-kind: $(VENV)/.tools
	KIND_VERSION=v0.30.0 KUBECTL_VERSION=v1.34.1 $(BIN)/pytest -m kind tests/ops/test_kind.py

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
	$(BIN)/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. sidecar/proto/*.proto kubeflux/lab/real/*.proto

manifest: install
	helm=$$($(BIN)/python -c 'from kubeflux.lab.binaries import ensure; print(ensure("helm")["helm"])') && \
	"$$helm" template kubeflux charts/kubeflux --namespace=kube-system --kube-version=1.34.0 > deploy/kubeflux.yaml

image:
	$(DOCKER) image inspect kubeflux-base > /dev/null 2>&1 || $(DOCKER) build -f build/Dockerfile -t kubeflux-base .
	$(DOCKER) build -t $(IMAGE) .

dist: $(VENV)/.tools
	$(BIN)/python -m build

clean:
	rm -rf $(VENV) .build dist *.egg-info
	find fluxion graphs sidecar -name '*.so' -delete

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# Neither depends on the other, because pip compiles the matcher afresh for every install.
$(VENV)/.tools: EXTRAS := [dev]
$(VENV)/.installed $(VENV)/.tools: pyproject.toml constraints.txt setup.py $(CYTHON) | $(BIN)/pip
	@echo "Installing dependencies and compiling the matcher..."
	$(PIP) setuptools Cython
	$(PIP) --no-build-isolation --editable '.$(EXTRAS)'
	@touch $(VENV)/.installed $@
