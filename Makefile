PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint speed gpu

demo: $(VENV)/.installed
	$(BIN)/tkgc benchmark demo --out runs/demo
	$(BIN)/tkgc report runs/demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n 2

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

speed: $(VENV)/.installed
	$(BIN)/python -m runners.profiling.speed

# Installs nothing: a GPU machine has its own torch, and often no network.
gpu:
	PYTHON=$(PYTHON) runners/launch/gpu.sh

$(VENV)/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

# DGL has no wheel for some platforms. Its tests skip there.
$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install -q -e '.[dev]'
	-$(BIN)/python -c 'from tkgc.backends import get_dgl_install_command as command; print(command())' | sh
	touch $@
