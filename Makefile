# Needs only Python 3.11+ and make. uv is installed into .tools, and builds .venv from uv.lock.
PYTHON ?= python3
DIST ?= dist
UV := .tools/uv/bin/uv
SYNC := $(UV) sync --quiet --frozen --python $(PYTHON)
ENGINES := .tools/vllm
KUBERNETES := .tools/kubernetes

.PHONY: run run-engines test check bench wheel setup engines kubernetes

run: $(UV)
	@echo "Setting up..."
	@$(SYNC) --no-dev --inexact
	@exec .venv/bin/twinpath up $(if $(PORT),--port $(PORT))

run-engines: setup engines
	@exec .venv/bin/python -m benchmarks.real.demo $(if $(PORT),--port $(PORT))

test: setup
	.venv/bin/pytest $(ARGS)

check: setup
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	TWINPATH_HOME=.tools/home .venv/bin/mypy
	.venv/bin/lint-imports

bench: setup
	OPENBLAS_NUM_THREADS=1 .venv/bin/python -m benchmarks.$(or $(NAME),$(error Say which, as in: make bench NAME=speed)) $(ARGS)

wheel: $(UV)
	HATCH_BUILD_HOOK_ENABLE_CUSTOM=true $(UV) build --wheel --python $(PYTHON) --out-dir $(DIST)

setup: $(UV)
	@$(SYNC)

engines: $(ENGINES)/installed .tools/models/written

# torch comes through pip, which follows the user's own settings to a CPU build.
$(ENGINES)/installed: benchmarks/real/requirements.txt connector/pyproject.toml | $(UV)
	$(PYTHON) -m venv $(ENGINES)
	$(ENGINES)/bin/pip install --quiet --no-compile torch==2.13.0
	$(UV) pip install --quiet --python $(ENGINES) --no-deps -r $< --editable connector
	touch $@

.tools/models/written: benchmarks/real/checkpoints.py | $(ENGINES)/installed
	$(ENGINES)/bin/python $< $(@D)
	touch $@

kubernetes: $(KUBERNETES)/bin/helm

$(KUBERNETES)/bin/helm:
	micromamba create --quiet --yes --prefix $(KUBERNETES) --override-channels --channel conda-forge \
		'kubernetes-server=1.34' 'kubernetes-client=1.34' 'kubernetes-helm=4' etcd

$(UV):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Twinpath needs Python 3.11+; try make PYTHON=python3.11")'
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet 'uv>=0.13,<0.14'
