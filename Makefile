VENV ?= .venv
EXPORTER ?= build/exporter
export CLIENTS ?= build/clients
SERVING ?= build/serving
JOBS ?= $(shell nproc)
SECONDS ?= 600
PYTHON := $(abspath $(VENV))/bin/python
TOOLS := $(VENV)/installed-dev
export PYTHONPATH := $(CURDIR)/python
NVRTC_FOLDER = $(shell echo $(abspath $(VENV))/lib/python3*/site-packages/nvidia/cu13/lib)
CPP_FILES = $(shell find include src python tests examples bench -name '*.cpp' -o -name '*.h' -o -name '*.cuh')

.PHONY: setup build wheel demo test test-fresh test-models test-package test-serving \
        exported-models clients prepared-models sanitize sanitize-threads fuzz lint format gpu-bundle clean

## System packages if any are missing, then .venv with Roost and the development tools.
setup: $(TOOLS)
	@$(MAKE) --no-print-directory build

# This installs no binaries: `build` puts the module beside the package's sources.
$(VENV)/installed-%: pyproject.toml scripts/install-system-packages
	scripts/install-system-packages $(if $(filter dev,$*),--dev)
	test -x $(PYTHON) || python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet 'pip>=23.1'
	$(PYTHON) -m pip install --quiet --editable '.[$*]' -Cwheel.cmake=false -Ceditable.mode=inplace
	touch $@

## Compiles what has changed. TARGETS may name some of roost, _core, onnxruntime and roost_tests.
build: build/configured
	@ninja -C build -j $(JOBS) $(TARGETS)

CONFIGURE = cmake -G Ninja -B build -DROOST_PYTHON=ON -DCMAKE_INSTALL_LIBDIR=lib \
                  -DPython_EXECUTABLE=$(PYTHON)

build/configured: | $(if $(wildcard $(TOOLS)),,$(TOOLS))
	$(CONFIGURE) -DROOST_TESTS=ON
	touch $@

## A self-contained wheel, in build/wheel. It is compiled in a sibling of build/, with the same
## tools, so that ccache has every file that `make build` compiled.
wheel: | $(if $(wildcard $(TOOLS)),,$(TOOLS))
	rm -rf build/wheel build-wheel
	CXX="$${CXX:-c++}" CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(PYTHON) -m pip wheel . --quiet \
	    --no-deps --no-build-isolation -Cbuild-dir=build-wheel --wheel-dir build-wheel
	PATH="$(dir $(PYTHON)):$$PATH" auditwheel repair build-wheel/*.whl --wheel-dir build/wheel
	rm -rf build-wheel

## Semantic search with MiniLM, on the best device. It installs and compiles only what that needs.
demo: $(VENV)/installed-demo
	test -f build/build.ninja || $(CONFIGURE)
	@ninja -C build -j $(JOBS) _core
	$(PYTHON) examples/semantic_search.py

## The C++ and Python tests.
test: setup
	LD_LIBRARY_PATH=$(NVRTC_FOLDER)$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH} build/roost_tests --gtest_brief=1
	$(PYTHON) -m pytest --numprocesses $(JOBS)
	$(PYTHON) -m pytest tests/models/test_trained_models.py -k vulkan

## `make demo` and `make test` in a bare Debian. Run it whenever a dependency changes.
test-fresh: $(TOOLS)
	scripts/test-fresh

# Nearly all of lavapipe's time goes to LLVM, so these are the files with many small shaders, and
# GALLIVM_PERF turns its optimiser off.
VULKAN_TESTS = onnx_nodes session segments host_values selection_ops random_ops out_of_memory \
               derived_sizes gated_layers precision rewrites ml_ops language_model_ops \
               $(addprefix kernels_,elementwise movement reduce norm pool)

## Trained models against onnxruntime. It downloads 1.2 GB of them. Then VULKAN_TESTS.
test-models: setup $(VENV)/installed-models exported-models clients
	$(PYTHON) -m pytest tests/models
	GALLIVM_PERF=nopt $(PYTHON) -m pytest --numprocesses $(JOBS) --all-vulkan -k vulkan \
	    $(VULKAN_TESTS:%=tests/python/test_%.py)

## Installs the wheel, and the last commit by its git URL, into new environments, and runs a model.
test-package: setup wheel
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(PYTHON) -m pytest tests/package

## The server under load, and a local Ray, which gets an environment of its own.
test-serving: setup $(SERVING)/installed
	$(SERVING)/bin/python -m pytest tests/serving tests/python/test_serve_*.py \
	    'tests/python/test_docs.py::test_python_runs[serving.md]'

$(SERVING)/installed: pyproject.toml | $(TOOLS)
	$(PYTHON) -m venv --without-pip $(SERVING)
	$(PYTHON) -m pip --python $(SERVING)/bin/python install --quiet --editable '.[chat,ray,cuda13]' \
	    -Cwheel.cmake=false -Ceditable.mode=inplace \
	    huggingface_hub onnx onnxruntime openai pytest tqdm 'tritonclient[grpc,http]'
	touch $@

## SmolLM2, distilgpt2, whisper-tiny and five tiny models as ONNX. torch gets an environment of its own.
exported-models: build/exported/done build/exported/tiny/done

build/exported/tiny/done: tests/models/export_tiny.py $(EXPORTER)/installed
	$(EXPORTER)/bin/python $< $(@D)
	touch $@

build/exported/done: tests/models/export.py $(EXPORTER)/installed
	$(EXPORTER)/bin/python tests/models/export.py $(@D)
	touch $@

$(EXPORTER)/installed: scripts/make-exporter | $(TOOLS)
	scripts/make-exporter $(EXPORTER)
	touch $@

## Libraries that use onnxruntime, in an environment of their own.
clients: $(CLIENTS)/installed

$(CLIENTS)/installed: scripts/make-clients tests/models/clients/requirements.txt $(EXPORTER)/installed
	scripts/make-clients $(CLIENTS) $(EXPORTER)
	touch $@

## The same models with weights rounded to float16, for a machine with no network.
prepared-models: setup
	$(PYTHON) tests/models/trained.py build/models
	$(PYTHON) tests/models/packaged.py build/models

## The C++ tests, a slice of the Python tests and the fuzzer's seeds, under ASan and UBSan.
sanitize: build-sanitize/configured
	@ninja -C build-sanitize -j $(JOBS)
	scripts/run-sanitized $(PYTHON) $(JOBS)

## The C++ tests under ThreadSanitizer.
sanitize-threads: build-sanitize-threads/configured
	@ninja -C build-sanitize-threads -j $(JOBS) roost_tests
	TSAN_OPTIONS=halt_on_error=1:allocator_may_return_null=1 \
	    build-sanitize-threads/roost_tests --gtest_brief=1 --gtest_filter='-*/cuda:*/vulkan'

## Changes the tests' models for SECONDS, and stops at the first that Roost mishandles.
# With this many edges, the entropic schedule would take most of the time.
fuzz: build-sanitize/configured build-sanitize/corpus
	@ninja -C build-sanitize -j $(JOBS) roost_fuzzer
	cd build-sanitize && ./roost_fuzzer -max_total_time=$(SECONDS) -max_len=8192 -timeout=60 \
	    -mutate_depth=2 -entropic=0 -print_funcs=0 -print_final_stats=1 corpus

build-sanitize/corpus: | setup
	PYTHONPATH=tests/fuzz $(PYTHON) -m pytest -p seeds --seeds $@ -k 'not cuda and not vulkan' \
	    $(patsubst %,tests/python/test_%.py,bad_sizes cases gguf_formats language_model_ops \
	    microsoft_ops ml_ops onnx_nodes onnx_ops ordered_ops rewrites segments selection_ops string_movement)

build-sanitize/configured: SANITIZER := address
build-sanitize-threads/configured: SANITIZER := thread
build-sanitize/configured build-sanitize-threads/configured: | $(TOOLS)
	cmake -G Ninja -B $(@D) -DCMAKE_CXX_COMPILER=clang++-14 -DROOST_SANITIZE=$(SANITIZER) \
	      -DROOST_PYTHON=ON -DROOST_TESTS=ON -DPython_EXECUTABLE=$(PYTHON)
	touch $@

lint: setup
	@clang-format-14 --dry-run --Werror $(CPP_FILES)
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy
	$(PYTHON) scripts/tidy.py $(JOBS)

format: $(TOOLS)
	@clang-format-14 -i $(CPP_FILES)
	$(PYTHON) -m ruff format

## A folder that runs the tests and benchmarks on a GPU machine with Python 3.12 and no network.
gpu-bundle: build
	@scripts/make-gpu-bundle $(PYTHON) $(JOBS) $(PYTHON312)

clean:
	rm -rf build build-wheel build-sanitize build-sanitize-threads python/roost/_core.*.so python/roost/lib
