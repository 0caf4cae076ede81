# Each target does its own set-up, in .venv. It needs only Python 3.11 or later, and make.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST_SCIPY := $(VENV)/oldest-scipy
ONE_IN ?= 16
UPSTREAM = $(BIN)/python -m scripts.upstream_tests --one-in $(ONE_IN) -m "not slow and not xslow"

.PHONY: demo test upstream lint docs bench gpu

demo: $(VENV)/.base
	$(BIN)/sparsedispatch demo $(FILE)

# pytest finds pyproject.toml from the tests of SciPy in .venv too, so it holds no strict option.
test: $(VENV)/.dev $(OLDEST_SCIPY)
	SPARSEDISPATCH_OLDEST_SCIPY=$(abspath $(OLDEST_SCIPY)) \
	$(BIN)/python -m pytest --strict-markers --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

# SciPy's and scikit-learn's own tests, with the accelerator on. ONE_IN=1 runs them all, in about half an hour.
upstream: $(VENV)/.dev
	$(UPSTREAM) scipy.sparse.tests scipy.sparse.csgraph.tests
	$(UPSTREAM) sklearn -k "(sparse or csr or csc or coo_) and not (sparse_pca or dict_learning)"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.base
	$(BIN)/python -m scripts.operator_reference
	$(BIN)/python -m scripts.api_reference

bench: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	$(BIN)/python -m benchmarks $(ARGS)

# This one installs nothing. It runs in $(PYTHON), whose PyTorch must be a build for the machine's GPU.
gpu:
	$(PYTHON) -m unittest --verbose tests.gpu.checks
	$(PYTHON) -m benchmarks.gpu $(ARGS)

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(BIN)/python -m pip install --quiet --editable '.[test,lint]'
	touch $@

# The oldest release that pyproject.toml declares. It has no wheel for later Pythons, where its test skips.
$(OLDEST_SCIPY): | $(VENV)/.base
	-$(BIN)/python -m pip install --quiet --no-deps --only-binary :all: --target $@ scipy==1.15.0
