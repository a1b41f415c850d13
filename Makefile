# Everyday commands. The build itself is CMake's, in build/. GCC 16 and CMake 4.4 must be installed.
JOBS ?= $(shell nproc)
NEED := scripts/need-packages
BUILD_PACKAGES := libc6-dev pkg-config libhwloc-dev libjansson-dev libsodium-dev libpmix-dev \
                  libucx-dev
TEST_PACKAGES := $(BUILD_PACKAGES) libcmocka-dev python3
PYTHON_PACKAGES := $(BUILD_PACKAGES) git python3-dev python3-venv
LINT_PACKAGES := $(TEST_PACKAGES) $(PYTHON_PACKAGES) clang-22 clang-format-22 clang-tidy-22 \
                 libmpich-dev
DEVICE_PACKAGES := $(TEST_PACKAGES) pocl-opencl-icd mlir-22-tools
MPI_PACKAGES := iproute2 gfortran openmpi-bin libopenmpi-dev python3-venv
HOST_PACKAGES := $(TEST_PACKAGES) iproute2 openmpi-bin mpich slurmctld slurmd slurm-client
CHIP_PACKAGES := $(TEST_PACKAGES) clang gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
FUZZ_PACKAGES := $(TEST_PACKAGES) clang-22 libclang-rt-22-dev
# Many tests mostly sleep, so two run for each core.
CTEST := ctest --output-on-failure --no-tests=error --parallel $$((2 * $(JOBS)))
# Sanitizers and emulation run a quarter of the random cases that `make test` runs.
FEWER_SEEDS := TEST_SEEDS=0.25
MAKEFLAGS += --no-print-directory

# $(call build,FOLDER,CMAKE OPTIONS)
build = cmake -S . -B $(1) --log-level=WARNING $(CMAKE_OPTIONS) $(2) && \
        cmake --build $(1) --parallel $(JOBS)

# The oldest release that is supported, and the newest that has been tried.
OLDEST_TORCH := 2.11.0
TORCH ?= 2.16.0
MPICC ?= mpicc
PYTHON ?= python3
WITH_PACKAGE := env PYTHONPATH=$(CURDIR)/build/python PYTHONDONTWRITEBYTECODE=1
# $(call unpack_wheel,WHEEL,DIRECTORY)
unpack_wheel = $(PYTHON) -m zipfile --extract $(1) $(2) && chmod +x $(2)/allfold/allfold
# $(call python,TORCH RELEASE)
python = $(WITH_PACKAGE) $(CURDIR)/build/venvs/torch-$(1)/bin/python
need_torch = scripts/need-venv build/venvs/torch-$(1) torch==$(1) numpy pytest pytest-xdist \
             expecttest $(2)
NEED_TORCH = $(call need_torch,$(TORCH),transformers accelerate lightning numba ml_dtypes)
PYTEST := -m pytest -q -p no:cacheprovider --numprocesses $(JOBS) --dist worksteal

# $(call need_environments,NAMES)
need_environments = for name in $(1); do scripts/need-environment $(CURDIR)/build $$name || exit; done
NEED_MPI4PY := scripts/need-venv build/venvs/mpi4py mpi4py==4.1.2 numpy
# $(call run_mpi_tests,MODULE)
run_mpi_tests = cd tests && ../scripts/isolated env BUILD=$(CURDIR)/build python3 -B -m unittest $(1)

# CUDA's headers, NVRTC and nvdisasm, which need no GPU.
NEED_CUDA := scripts/need-venv build/venvs/cuda nvidia-cuda-runtime==13.5.76 \
             nvidia-cuda-nvrtc==13.5.79 nvidia-cuda-nvdisasm==13.5.76
CUDA_ROOT = $$(echo $(CURDIR)/build/venvs/cuda/lib/*/site-packages/nvidia/cu13)

.PHONY: all mpi python demo demo-torch test test-slow test-python test-torch-suite test-mpi \
        test-compatibility test-torch-compatibility test-mpi-compatibility test-devices gpu-check \
        test-hosts test-chips test-asan test-tsan test-aarch64 fuzz soak lint downloads bench clean \
        build-asan build-tsan build-aarch64 build-fuzz

all:
	$(call build,build)

mpi: all
	bindings/mpi/build build/liballfold.a build/liballfold_mpi.so $(MPICC)

# A wheel in build/wheel, and its contents in build/python, where the tests and benchmarks find them.
# An isolated build has a new path each time, which would recompile everything.
python:
	@$(NEED) $(PYTHON_PACKAGES)
	@scripts/need-venv build/venvs/pip scikit-build-core
	rm -rf build/wheel
	build/venvs/pip/bin/pip -q --disable-pip-version-check wheel --no-deps --no-build-isolation \
	    --wheel-dir build/wheel --config-settings=build-dir=build/python-objects .
	rm -rf build/python
	$(call unpack_wheel,build/wheel/*.whl,build/python)

demo-torch: python
	@$(NEED_TORCH)
	$(call python,$(TORCH)) examples/python/training.py
	$(call python,$(TORCH)) examples/python/inference.py

demo:
	@$(NEED) $(BUILD_PACKAGES)
	$(call build,build)
	build/allfold info
	build/allfold run -n 4 -- build/examples/allreduce
	build/allfold bench -b 8 -e 32M -f 16

test:
	@$(NEED) $(TEST_PACKAGES)
	$(call build,build,-DALLFOLD_TESTS=ON)
	cd build && $(CTEST) -LE 'slow|devices'

test-slow:
	@$(NEED) $(TEST_PACKAGES)
	$(call build,build,-DALLFOLD_TESTS=ON)
	cd build && $(CTEST) -L slow

test-python: python
	@$(NEED) mlir-22-tools
	@$(NEED_TORCH)
	$(call python,$(TORCH)) $(PYTEST) tests/python

test-devices: python
	@$(NEED) $(DEVICE_PACKAGES)
	@$(NEED_TORCH)
	@$(NEED_CUDA)
	$(call build,build,-DALLFOLD_TESTS=ON -DALLFOLD_CUDA_ROOT=$(CUDA_ROOT) \
	    -DALLFOLD_TEST_PYTHON=$(CURDIR)/build/venvs/torch-$(TORCH)/bin/python)
	cd build && $(WITH_PACKAGE) $(CTEST) -L devices --parallel $(JOBS)
	$(MAKE) gpu-check GPU_CHECK_OPTIONS=--rehearse PYTHON=$(CURDIR)/build/venvs/torch-$(TORCH)/bin/python

# For a machine with an NVIDIA GPU, CUDA and PyTorch. Given a wheel, it compiles and installs nothing.
WHEEL ?= $(wildcard build/wheel/*.whl)
gpu-check: $(if $(WHEEL),,python)
	rm -rf build/gpu/python
	$(call unpack_wheel,$(or $(WHEEL),build/wheel/*.whl),build/gpu/python)
	env PYTHONPATH=$(CURDIR)/build/gpu/python $(PYTHON) -B bench/gpu/check.py $(GPU_CHECK_OPTIONS)

test-torch-suite: python
	@$(NEED) iproute2
	@$(NEED_TORCH)
	scripts/isolated $(call python,$(TORCH)) tests/python/upstream.py 2>build/torch-suite.log

test-mpi: all
	@$(NEED) $(MPI_PACKAGES) lammps
	@$(call need_environments,openmpi mpich)
	@$(NEED_MPI4PY)
	$(call run_mpi_tests,test_mpi)

# Older releases, and the slow suites of other projects. Run it after a change to a binding.
test-compatibility: test-torch-compatibility test-mpi-compatibility

test-torch-compatibility: python
	@$(call need_torch,$(OLDEST_TORCH))
	$(call python,$(OLDEST_TORCH)) $(PYTEST) tests/python/test_t*.py

test-mpi-compatibility: all
	@$(NEED) $(MPI_PACKAGES) mpich libmpich-dev
	@$(call need_environments,openmpi mpich intel)
	@$(NEED_MPI4PY)
	@tests/mpi/fetch-mpi4py-source build/venvs/mpi4py build/mpi4py-source
	$(call run_mpi_tests,mpi.compatibility)

test-hosts: python
	@$(NEED) $(HOST_PACKAGES)
	@$(call need_environments,openmpi mpich python)
	$(call build,build,-DALLFOLD_TESTS=ON)
	cd tests && ../scripts/isolated env BUILD=$(CURDIR)/build \
	    PYTHONPATH=$(CURDIR)/bench:$(CURDIR)/build/python python3 -B -m unittest test_cluster test_launchers

build-asan:
	@$(NEED) $(TEST_PACKAGES)
	$(call build,build/asan,-DALLFOLD_TESTS=ON '-DALLFOLD_SANITIZE=address;undefined')

test-asan: build-asan
	cd build/asan && $(FEWER_SEEDS) $(CTEST) -LE slow

build-tsan:
	@$(NEED) $(TEST_PACKAGES)
	$(call build,build/tsan,-DALLFOLD_TESTS=ON -DALLFOLD_SANITIZE=thread)

test-tsan: build-tsan
	cd build/tsan && TSAN_OPTIONS="halt_on_error=1 atexit_sleep_ms=0" $(FEWER_SEEDS) \
	    $(CTEST) -L threads

# The generated C is C11, for whatever compiler a chip has: so these are Debian's older ones.
test-chips:
	@$(NEED) $(CHIP_PACKAGES)
	$(call build,build)
	cd tests && BUILD=$(CURDIR)/build python3 -B -m unittest test_chips

build-aarch64:
	@$(NEED) qemu-user
	@$(call need_environments,aarch64)
	@scripts/fetch-arm64-libraries build/aarch64/libraries
	$(call build,build/aarch64,-DALLFOLD_TESTS=ON -DCMAKE_TOOLCHAIN_FILE=cmake/aarch64.cmake \
	    -DCMAKE_PREFIX_PATH=$(CURDIR)/build/aarch64/libraries/usr)

test-aarch64: build-aarch64
	cd build/aarch64 && $(FEWER_SEEDS) $(CTEST) -LE slow

build-fuzz:
	@$(NEED) $(FUZZ_PACKAGES)
	CC=clang-22 cmake -S . -B build/fuzz --log-level=WARNING -DALLFOLD_TESTS=ON -DCMAKE_C_FLAGS=-O1 \
	    -DCMAKE_BUILD_TYPE=Debug '-DALLFOLD_SANITIZE=address;undefined;fuzzer-no-link'
	cmake --build build/fuzz --parallel $(JOBS) --target fuzz_handshake fuzz_peer fuzz_source

FUZZ_SECONDS ?= 10
fuzz: build-fuzz
	mkdir -p build/fuzz/handshake build/fuzz/peer build/fuzz/source
	cp -r examples/kernels/*.fold examples/kernels/refused examples/mlir tests/mlir/*.mlir \
	    build/fuzz/source
	cd build/fuzz && for name in handshake peer source; do \
	    tests/fuzz_$$name $$name -seed=1 -max_total_time=$(FUZZ_SECONDS) -len_control=0 -max_len=2000 \
	        -timeout=20 -verbosity=0 -print_funcs=0 -print_final_stats=1 || exit; \
	done

soak:
	@$(NEED) $(TEST_PACKAGES)
	$(call build,build,-DALLFOLD_TESTS=ON)
	TEST_SEEDS=100 build/tests/test_simulation
	TEST_SEEDS=50 build/tests/test_storm
	TEST_SEEDS=10 TEST_HOSTS=1 build/tests/test_comms
	$(MAKE) fuzz FUZZ_SECONDS=120

lint:
	@$(NEED) $(LINT_PACKAGES)
	@$(NEED_CUDA)
	scripts/lint $(CUDA_ROOT)

# All that the steps of .ci/run would install one by one, so that it can download while they compute.
downloads:
	@$(NEED) $(LINT_PACKAGES)
	@$(NEED) $(sort $(DEVICE_PACKAGES) $(MPI_PACKAGES) lammps $(HOST_PACKAGES) \
	    $(CHIP_PACKAGES) $(FUZZ_PACKAGES))
	@$(NEED_TORCH)
	@$(NEED_MPI4PY)
	@$(call need_environments,openmpi mpich python aarch64)

BENCH_PYTHON ?= build/peers/python/bin/python
bench: python
	@$(NEED) $(BUILD_PACKAGES) iproute2
	$(call build,build)
	@bench/set-up build
	build/bench/reactions
	build/bench/predict
	python3 bench/cliffs.py build/allfold
	$(WITH_PACKAGE) build/allfold run -n 2 -- $(BENCH_PYTHON) bench/growth.py
	$(WITH_PACKAGE) $(BENCH_PYTHON) bench/compare.py --build build $(BENCH_OPTIONS)
	$(WITH_PACKAGE) $(BENCH_PYTHON) bench/overhead.py
	@$(NEED_TORCH)
	$(call python,$(TORCH)) bench/kernels.py
	$(WITH_PACKAGE) build/allfold run -n 2 -- $(BENCH_PYTHON) bench/kernels_elsewhere.py
	$(WITH_PACKAGE) build/allfold run -n 2 -- $(BENCH_PYTHON) bench/ddp.py
	scripts/isolated build/peers/python/bin/python -B bench/wire.py build

clean:
	rm -rf build
