# Each target sets up what it needs in .venv. Choose the interpreter with `make PYTHON=python3.12`.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo quick test test-htcondor test-snakemake test-gpu chaos check bench broker neural

# It ends by itself. STAY=1 keeps its web page up.
demo: $(VENV)/.has-erelong
	$(BIN)/erelong demo $(if $(STAY),--stay)

# For everyday work: it leaves out the tests that are slow or need a component (tests/components.py).
quick: $(VENV)/.has-test
	$(BIN)/pytest --quick --numprocesses 2 --dist worksteal

# Six processes keep two cores busy while some wait for a broker or a scheduler. Reordering would
# leave the slowest files, which have the fewest tests, until last.
# It ends with a line for each component that is missing, and how to get it.
test: $(VENV)/.has-test
	$(BIN)/pytest --numprocesses 6 --dist loadfile --no-loadscope-reorder

# It needs root and debootstrap, and builds a small Debian system with HTCondor in CONDOR_ROOT.
CONDOR_ROOT ?= /var/tmp/erelong-condor-root

test-htcondor: $(VENV)/.has-test
	tests/sandbox/condor-root.sh $(CONDOR_ROOT)
	CONDOR_ROOT=$(CONDOR_ROOT) $(BIN)/pytest -m htcondor

test-snakemake: $(VENV)/.has-test $(VENV)/.has-snakemake
	$(BIN)/pytest -m snakemake

# It prints both rates of training, and checks CUDA's results against the CPU's. Without a GPU it fails.
test-gpu: $(VENV)/.has-test $(VENV)/.has-neural
	$(BIN)/python -m benchmarks.bigru --only speed --device cuda
	$(BIN)/python -m benchmarks.bigru --only speed --device cpu
	$(BIN)/pytest -m gpu

chaos: $(VENV)/.has-test
	$(BIN)/python -u -m tests.chaos

check: $(VENV)/.has-check $(VENV)/.has-neural
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Without a TRACE it times a simulated log. YARDSTICK is a script that prints the seconds per job to compare with.
TRACE ?= $(wildcard ../shared/traces/SDSC-BLUE-*.swf.xz)
YARDSTICK ?= $(wildcard ../shared/yardstick.py)

bench: $(VENV)/.has-bench
	$(BIN)/python -u -m benchmarks $(TRACE:%=--trace %) $(YARDSTICK:%=--yardstick %) $(ONLY:%=--only %)

broker: $(BIN)/pip
	@exec $(BIN)/python -u -m tests.broker

neural: $(VENV)/.has-neural

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
	  echo "erelong needs Python 3.11 or later, which '$(PYTHON)' is not. Name one: make PYTHON=python3.11" >&2; exit 1; }
	@$(PYTHON) -m venv $(VENV) || { \
	  echo "Could not create $(VENV). On Debian and Ubuntu, install python3-venv." >&2; exit 1; }

$(VENV)/.has-erelong: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing erelong into $(VENV)"
	@$(INSTALL) --editable .
	@touch $@

$(patsubst %,$(VENV)/.has-%,test check neural bench snakemake): $(VENV)/.has-%: $(VENV)/.has-erelong
	@echo "Installing the extra '$*' into $(VENV)"
	@$(INSTALL) --editable '.[$*]'
	@touch $@
