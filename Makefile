PYTHON ?= python3
# uv finds or downloads the interpreter that .python-version names. Without uv on the PATH, pip installs it in .uv.
UV := $(or $(shell command -v uv),.uv/bin/uv)
export UV_SYSTEM_CERTS ?= 1
# uv installs no bytecode, so every process would compile torch again if Python could not cache it.
unexport PYTHONDONTWRITEBYTECODE
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint lab notebooks pins

demo: $(INSTALLED)
	$(BIN)/docmcp demo

# Each worker gets one thread, or their models would fight over the cores.
test: lint
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lab: $(INSTALLED)
	$(BIN)/jupyter lab notebooks

notebooks: $(INSTALLED)
	$(BIN)/python notebooks/run.py

pins: | $(UV)
	$(UV) pip compile pyproject.toml --quiet --extra dev --upgrade --no-header --no-annotate --output-file constraints.txt

$(INSTALLED): pyproject.toml constraints.txt .python-version | $(UV)
	$(UV) venv --quiet --clear .venv
	$(UV) pip install --python .venv --constraint constraints.txt --editable '.[dev]'
	touch $@

.uv/bin/uv:
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet uv
