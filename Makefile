# Each target sets up what it needs in .venv. Choose the interpreter with `make PYTHON=python3.12`.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test check bench broker

demo: .venv/.has-erelong
	$(BIN)/erelong demo

test: .venv/.has-test
	$(BIN)/pytest

check: .venv/.has-check
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Without a TRACE it times a simulated log. YARDSTICK is a script that prints the seconds per job to compare with.
TRACE ?= $(wildcard ../shared/traces/SDSC-BLUE-*.swf.xz)
YARDSTICK ?= $(wildcard ../shared/yardstick.py)

bench: .venv/.has-erelong
	$(BIN)/python -m benchmarks $(TRACE:%=--trace %) $(YARDSTICK:%=--yardstick %) $(ONLY:%=--only %)

broker: $(BIN)/pip
	@exec $(BIN)/python -u -m tests.broker

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
	  echo "erelong needs Python 3.11 or later, which '$(PYTHON)' is not. Name one: make PYTHON=python3.11" >&2; exit 1; }
	@$(PYTHON) -m venv .venv || { \
	  echo "Could not create .venv. On Debian and Ubuntu, install python3-venv." >&2; exit 1; }

.venv/.has-erelong: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing erelong into .venv"
	@$(INSTALL) --editable .
	@touch $@

.venv/.has-test .venv/.has-check: .venv/.has-%: .venv/.has-erelong
	@echo "Installing the $* tools into .venv"
	@$(INSTALL) --editable '.[$*]'
	@touch $@
