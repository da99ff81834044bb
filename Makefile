# Every target sets up what it needs, in .venv and build/.
PYTHON ?= python3
VENV := .venv
BUILD := build/release
TORCH := torch
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)

# Starts a command whose output appears only if it fails, or with `make VERBOSE=1`. $(1) names it.
quietly = $(if $(VERBOSE),,@$(PYTHON) tools/quiet.py '$(1)')

.PHONY: install train test test-full test-frameworks test-scripts test-slow test-asan test-tsan test-xprof \
	test-arm test-arm-kernels test-kernels test-pjrt gpu-compiler test-gpu-compile gpu-kit test-gpu \
	wheels test-installs test-oldest bench-jax bench-kernels docs lint format clean

$(VENV)/.requirements: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Set PYTHON to Python 3.11 or later.")'
	@test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	@$(VENV)/bin/python tools/requirements.py build > $@.txt
	$(call quietly,Installing PyTorch into $(VENV)) $(VENV)/bin/pip install cmake ninja '$(TORCH)' --requirement $@.txt
	@touch $@

$(VENV)/.%-requirements: pyproject.toml $(VENV)/.requirements
	@$(VENV)/bin/python tools/requirements.py $* > $@.txt
	$(call quietly,Installing the $* requirements) $(VENV)/bin/pip install --requirement $@.txt
	@touch $@

ENGINE_SOURCES := CMakeLists.txt $(shell find cmake include src -type f)

# Editable: changes to Python files need no new install.
$(VENV)/.installed: $(VENV)/.requirements $(ENGINE_SOURCES)
	$(call quietly,Compiling markstep) $(VENV)/bin/pip install --verbose --no-build-isolation \
		--config-settings=build-dir=$(BUILD) --editable .
	@touch $@

install: $(VENV)/.installed

train: install
	@$(VENV)/bin/markstep train

# Builds target $(2) in folder $(1), with the CMake options $(3).
define build_for_tests
	$(call quietly,Configuring $(1)) $(VENV)/bin/cmake -S . -B $(1) -G Ninja -DMARKSTEP_TESTS=ON \
		-DPython_EXECUTABLE=$(CURDIR)/$(VENV)/bin/python $(3)
	$(call quietly,Compiling $(2)) $(VENV)/bin/cmake --build $(1) --target $(2)
endef

test: install $(VENV)/.test-requirements
	$(call build_for_tests,$(BUILD),markstep_tests)
	$(BUILD)/markstep_tests --gtest_brief=1
	OMP_WAIT_POLICY=PASSIVE $(VENV)/bin/pytest -q --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-full: install $(VENV)/.test-requirements
	$(VENV)/bin/pytest -q --full tests/python/conformance

# Each instruction set is only a cap, so a CPU that lacks one runs the next below it again.
MINUTES := 30
SEED := 10000
test-kernels: install $(VENV)/.test-requirements
	for set in avx512 avx2 baseline; do \
		MARKSTEP_ISA=$$set MARKSTEP_VERIFY=1 PYTHONPATH=tests/python $(VENV)/bin/python \
			tests/python/conformance/random_kernels.py --seed $(SEED) --minutes $(MINUTES) || exit; \
	done

test-frameworks: install $(VENV)/.test-requirements $(VENV)/.frameworks-requirements $(VENV)/.fine-tuning-requirements \
		$(VENV)/.libraries-requirements
	$(VENV)/bin/pytest -q tests/frameworks

test-scripts: install $(VENV)/.test-requirements $(VENV)/.frameworks-requirements $(VENV)/.scripts-requirements
	OMP_WAIT_POLICY=PASSIVE $(VENV)/bin/pytest -q tests/scripts

test-slow: install $(VENV)/.test-requirements
	$(VENV)/bin/pytest -q tests/slow

wheels: $(VENV)/.release-requirements
	$(VENV)/bin/python tools/wheels/build.py

test-installs: wheels $(VENV)/.test-requirements
	$(VENV)/bin/pytest -q -rP tests/installs $(ARGS)

test-oldest:
	$(MAKE) test TORCH='torch==2.11.*' VENV=build/oldest/venv BUILD=build/oldest/release

# JAX reads our exports from an environment of its own, with nothing of ours in it.
build/jax/.installed:
	$(PYTHON) -m venv build/jax
	build/jax/bin/pip install --quiet jax
	touch $@

test-pjrt: install $(VENV)/.test-requirements build/jax/.installed
	JAX_PYTHON=build/jax/bin/python $(VENV)/bin/pytest -q --full tests/python/pjrt
	$(VENV)/bin/pytest -q --full -p pjrt.on_plugin tests/python/ops tests/python/pjrt/plugin_workloads.py \
		tests/python/conformance/test_core_ops.py
	CPU_NUM_DEVICES=4 XLA_USE_SPMD=1 $(VENV)/bin/pytest -q -p pjrt.on_plugin -p spmd.random_marks \
		tests/python/ops -k matches_eager

# The plugin describes an absent GPU in a form that cuDNN takes only up to 9.26.
H100 := $(CURDIR)/build/h100
H100_CUDNN := $(H100)/nvidia/cudnn/lib
$(H100)/libcuda.so.1: tests/gpu/compile/mock_driver.py | $(VENV)/.requirements
	$(VENV)/bin/pip install --quiet --upgrade --no-deps --target $(H100) 'nvidia-cudnn-cu13==9.26.*'
	$(VENV)/bin/python $< $(H100_CUDNN) $(H100)

gpu-compiler: $(VENV)/.cuda-compiler-requirements $(H100)/libcuda.so.1

# ARGS go to pytest, as `-k mlp` or `--workloads=FILE`.
test-gpu-compile: install $(VENV)/.test-requirements gpu-compiler
	XLA_FLAGS=--xla_gpu_cudnn_deviceless_compilation_mode=CUDNN_DEVICELESS_COMPILATION_ALWAYS \
		LD_LIBRARY_PATH=$(H100):$(H100_CUDNN):$$(echo $(CURDIR)/$(VENV)/lib/*/site-packages/nvidia/cu13/lib) \
		LD_PRELOAD=$(H100_CUDNN)/libcudnn.so.9 OMP_WAIT_POLICY=PASSIVE \
		$(VENV)/bin/pytest -q tests/gpu/compile $(ARGS)

# What `test-gpu` needs from the network. Take the folder along with the checkout.
GPU_KIT := build/gpu-kit
gpu-kit: $(VENV)/.requirements
	$(VENV)/bin/python tests/gpu/parts.py --kit $(GPU_KIT) --prepare

test-gpu:
	$(PYTHON) tests/gpu/parts.py --kit $(GPU_KIT) $(ARGS)

# Cross-compiled for AArch64, and run under qemu-user. Needs Debian's g++-aarch64-linux-gnu.
ARM := $(CURDIR)/build/arm
ARM_VENV := $(ARM)/venv
FOR_ARM := -DCMAKE_TOOLCHAIN_FILE=$(CURDIR)/cmake/aarch64-toolchain.cmake \
	-DCMAKE_PREFIX_PATH=$(ARM_VENV)/root/usr -DPython_EXECUTABLE=$(ARM_VENV)/bin/python

$(ARM_VENV)/.libraries: tests/arm/make-environment $(VENV)/.requirements
	tests/arm/make-environment $(ARM_VENV)
	$(VENV)/bin/python tests/arm/install_packages.py $(ARM_VENV) libraries
	touch $@

$(ARM_VENV)/.requirements: $(ARM_VENV)/.libraries
	$(VENV)/bin/python tests/arm/install_packages.py $(ARM_VENV) python
	touch $@

# It leaves to `test-arm` three tests that each take a minute under emulation.
test-arm-kernels: $(ARM_VENV)/.libraries
	$(call build_for_tests,$(ARM)/kernels,markstep_tests,$(FOR_ARM) -DMARKSTEP_ONLY_KERNELS=ON)
	GTEST_FILTER=-*.WinogradOfVolumes/*:*.WinogradAtRagged*:*.WinogradKeepsExact* \
		tests/arm/run-cpp-tests $(ARM_VENV) $(ARM)/kernels

$(ARM_VENV)/.installed: $(ARM_VENV)/.requirements $(ENGINE_SOURCES)
	CMAKE_ARGS='$(FOR_ARM)' $(ARM_VENV)/bin/python -m pip install --no-build-isolation --no-deps \
		--config-settings=build-dir=$(ARM)/release --editable .
	touch $@

test-arm: $(ARM_VENV)/.installed
	$(call build_for_tests,$(ARM)/release,markstep_tests,$(FOR_ARM))
	tests/arm/run-cpp-tests $(ARM_VENV) $(ARM)/release
	OMP_WAIT_POLICY=PASSIVE $(ARM_VENV)/bin/python -m pytest -q tests/arm $(ARGS)

test-asan: $(VENV)/.requirements
	$(call build_for_tests,build/asan,markstep_tests,-DMARKSTEP_SANITIZE=address$(COMMA)undefined)
	MARKSTEP_ISA=avx2 build/asan/markstep_tests --gtest_brief=1

test-tsan: $(VENV)/.requirements
	$(call build_for_tests,build/tsan,markstep_tests,-DMARKSTEP_SANITIZE=thread)
	MARKSTEP_ISA=baseline build/tsan/markstep_tests --gtest_brief=1 --gtest_filter='Workers.*:Runtime.*:Collectives.*:ProgramCache.*'

test-xprof: install $(VENV)/.test-requirements
	$(PYTHON) -m venv build/xprof && build/xprof/bin/pip install --quiet xprof
	XPROF_PYTHON=$(CURDIR)/build/xprof/bin/python $(VENV)/bin/pytest -q tests/python/profiler -k xprof

bench-jax: install build/jax/.installed
	$(VENV)/bin/python benchmarks/versus_jax.py --jax-python build/jax/bin/python

bench-kernels: install
	$(call build_for_tests,$(BUILD),markstep_kernel_bench markstep_loop_bench)
	$(BUILD)/markstep_kernel_bench
	$(BUILD)/markstep_loop_bench

# A warning, such as for a broken link, fails the build.
docs: install $(VENV)/.docs-requirements
	$(call quietly,Building the manual) $(VENV)/bin/sphinx-build --quiet --fail-on-warning --fresh-env \
		--conf-dir docs/site --doctree-dir build/doctrees . build/docs
	@echo 'Open build/docs/index.html'

COMMA := ,
CXX_FILES = $(shell find include src tests benchmarks examples -name '*.h' -o -name '*.cpp')

lint: install $(VENV)/.test-requirements $(VENV)/.lint-requirements
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/python tools/layers.py
	@$(VENV)/bin/clang-format --dry-run --Werror $(CXX_FILES)
	$(call build_for_tests,$(BUILD),markstep_tests markstep_kernel_bench markstep_loop_bench)
	$(VENV)/bin/python tools/tidy.py $(BUILD)

format: $(VENV)/.lint-requirements
	$(VENV)/bin/ruff format
	@$(VENV)/bin/clang-format -i $(CXX_FILES)

clean:
	rm -rf build dist $(VENV)/.installed
