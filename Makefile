# make demo [SCAN=FILE] [ARGS="--plot scan.png"]    run models on every backend here
# make test [ARGS="-e cpu"]                         run the checks in tox.ini
# make check                                        run lint, types and a quick cut of the tests
# make generate [PYTHON=python]                     refresh every generated file
# make docs                                         build the manual's site, in site/
# make gpu, make npu [PYTHON=python]                test and time the accelerator, into reports/
#     [STEPS="verify bench test"] [WORKLOADS="gpu.boxes gpu.points"] [MATCH=REGEX] [JOBS=N]

PYTHON ?= python3
PIP := .venv/bin/python -m pip install --quiet
BUILD_INPUTS := Makefile setup.py setup.cfg pyproject.toml $(shell find csrc)

# These reach the shell in the environment, so any character may be in them.
override SCAN := $(value SCAN)
override MATCH := $(value MATCH)
export SCAN MATCH

.PHONY: demo test check docs generate gpu npu

demo: .venv/compat.stamp
	@.venv/bin/compat demo $(ARGS) $${SCAN:+-- "$$SCAN"}

# setuptools would put deleted modules from an old build/ into the wheel.
test: .venv/tox.stamp
	rm -rf build
	.venv/bin/tox run-parallel --parallel auto --parallel-no-spinner $(ARGS)

check: .venv/tox.stamp
	.venv/bin/tox run-parallel --parallel auto --parallel-no-spinner -m quick $(ARGS)

# PYTHON must have the packages that tox.ini's tests have, as .tox/shared/bin/python does.
generate:
	@$(PYTHON) tools/generate.py

docs: .venv/tox.stamp
	.venv/bin/tox run -e docs

# These install nothing: PYTHON must have pytest, and a torch that fits the hardware.
STEPS := verify bench test
MODELS := all
JOBS = $(shell $(PYTHON) -c 'import os; print(min(len(os.sched_getaffinity(0)), 16))')
# spconv-triton tunes for many minutes. `WITHOUT=` brings it in.
WITHOUT := spconv_triton
XDIST = $(shell $(PYTHON) -c 'import xdist' 2> /dev/null && echo --numprocesses $(JOBS) --dist worksteal)
gpu: WORKLOADS := gpu
gpu: DEVICE := cuda
gpu: TESTS := tests/backends/triton tests/backends/accelerator tests/models/accelerator \
	--ignore tests/backends/triton/test_compile.py
npu: WORKLOADS := vendor
npu: DEVICE := npu
npu: TESTS := tests/models/accelerator/test_models.py
npu: JOBS = 1

verify.command = $(PYTHON) -m compat verify --jobs $(JOBS) --models $(MODELS) --output reports/$@-verify.json
bench.command = $(PYTHON) -m compat bench $(WORKLOADS) --jobs $(JOBS) --match="$$MATCH" \
	$(WITHOUT:%=--without %) $${SCAN:+--scan="$$SCAN"} --output reports/$@-bench.json $(ARGS)
test.command = $(PYTHON) -m pytest -q $(XDIST) --junitxml reports/$@-tests.xml $(TESTS)
command_of = $(or $($(1).command),$(error STEPS takes verify, bench and test, not $(1)))

# The tests' subprocesses must find the clone too.
gpu npu: export PYTHONPATH := $(CURDIR)$(if $(PYTHONPATH),:$(PYTHONPATH))

# Every step runs, so that one failure costs no figures.
gpu npu:
	@$(PYTHON) -c 'import compat, sys; sys.exit(None if compat.device().type == "$(DEVICE)" else "There is no $(DEVICE) device.")'
	@mkdir -p reports
	@status=0; \
	$(foreach step,$(STEPS),start=$$(date +%s); result=passed; \
		$(call command_of,$(step)) || { status=1; result=FAILED; }; \
		echo "$(step): $$result in $$(($$(date +%s) - start)) s";) \
	exit $$status

.venv/bin/pip:
	$(PYTHON) -m venv .venv

.venv/compat.stamp: $(BUILD_INPUTS) | .venv/bin/pip
	@echo "Installing torch and diffusers, and building the C++ kernels in .venv"
	$(PIP) torch==2.13.0 --editable '.[diffusers]'
	@touch $@

# tox installs torch for itself, so the tests need no more than this.
.venv/tox.stamp: | .venv/bin/pip
	$(PIP) tox
	@touch $@
