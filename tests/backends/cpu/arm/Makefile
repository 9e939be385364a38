# Runs the C++ kernels' tests on the NEON build, from an x86 machine: `make -C tests/backends/cpu/arm`.
# It needs Debian's g++-aarch64-linux-gnu and qemu-user, and a PYTHON with compat and pytest.

PYTHON ?= python3
BUILD ?= ../../../../build/arm
TESTS ?= ../../../ops/test_parity.py ../test_*_kernels.py ../test_bfloat16_dot.py \
    ../../portable/test_portable_kernels.py ../../extreme/test_kernels.py
CXX := aarch64-linux-gnu-g++
# These are setup.py's.
CXXFLAGS := -std=c++17 -O3 -fopenmp -fno-math-errno -ffp-contract=fast -Wall -Wextra -Wno-psabi
VPATH := ../../../../csrc
SOURCES := driver.cpp $(shell find $(VPATH) -name '*.cpp' ! -name module.cpp -printf '%P\n')
OBJECTS := $(SOURCES:%.cpp=$(BUILD)/%.o)

.PHONY: test
test: $(BUILD)/driver
	PYTHONPATH=.:$$PYTHONPATH $(PYTHON) -m pytest -q -p emulated --backend cpu \
	    -k 'not opcheck and not instruction_set' \
	    --driver 'qemu-aarch64 -L /usr/aarch64-linux-gnu $<' $(TESTS)

$(BUILD)/driver: $(OBJECTS)
	$(CXX) -fopenmp $^ -o $@

$(BUILD)/%.o: %.cpp
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -I$(VPATH) -MMD -MP -c $< -o $@

-include $(OBJECTS:.o=.d)
