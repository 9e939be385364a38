# make demo [SCAN=FILE] [ARGS="--plot scan.png"]    run models on every backend here
# make test [ARGS="-e cpu"]                         run the checks in tox.ini
# make gpu, make npu [PYTHON=python]                test and time the accelerator, into reports/

PYTHON ?= python3
PIP := .venv/bin/python -m pip install --quiet
BUILD_INPUTS := Makefile setup.py setup.cfg pyproject.toml $(shell find csrc)

# The path reaches the shell in the environment, so any character may be in it.
override SCAN := $(value SCAN)
export SCAN

.PHONY: demo test gpu npu

demo: .venv/compat.stamp
	@.venv/bin/compat demo $(ARGS) $${SCAN:+-- "$$SCAN"}

# setuptools would put deleted modules from an old build/ into the wheel.
test: .venv/tox.stamp
	rm -rf build
	.venv/bin/tox run-parallel --parallel auto --parallel-no-spinner $(ARGS)

# These install nothing: PYTHON must have pytest, hypothesis and a torch that fits the hardware.
# Every step runs, so that one failure costs no figures.
gpu: WORKLOADS := gpu
gpu: DEVICE := cuda
gpu: TESTS := tests/triton_backend --ignore tests/triton_backend/test_compile.py
npu: WORKLOADS := vendor
npu: DEVICE := npu
gpu npu:
	$(PYTHON) -c 'import compat, sys; sys.exit(None if compat.device().type == "$(DEVICE)" else "There is no $(DEVICE) device.")'
	mkdir -p reports
	status=0; \
	$(PYTHON) -m compat bench $(WORKLOADS) --json > reports/$@-bench.json || status=1; \
	$(PYTHON) -m compat verify --json > reports/$@-verify.json || status=1; \
	$(PYTHON) -m pytest -q tests/accelerator/test_models.py $(TESTS) || status=1; \
	exit $$status

.venv/bin/pip:
	$(PYTHON) -m venv .venv

.venv/compat.stamp: $(BUILD_INPUTS) | .venv/bin/pip
	@echo "Installing torch and building the C++ kernels in .venv"
	$(PIP) torch==2.13.0 --editable .
	@touch $@

# tox installs torch for itself, so the tests need no more than this.
.venv/tox.stamp: | .venv/bin/pip
	$(PIP) tox
	@touch $@
