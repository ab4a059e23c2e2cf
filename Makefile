# Each target sets up all that it needs in .venv, and rebuilds only what has changed.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
INSTALL := PATH="$(CURDIR)/$(BIN):$$PATH" $(PIP) --no-build-isolation --editable
NATIVE_SOURCES := CMakeLists.txt $(shell find src_cpp)
FORMATTED := $(shell find src_cpp primlib tests -name '*.h' -o -name '*.cpp' -o -name '*.cu*')
SEED ?= 0
PROBLEMS ?= 100000
FUZZ_SECONDS ?= 600

.PHONY: build demo test lint docs dist peers bench bench-quick clean
.PHONY: test-hard test-random test-fuzz test-sizes test-asan test-tsan test-emulated

build: .venv/built

.venv/tools:
	$(PYTHON) -m venv .venv
	$(PIP) scikit-build-core pybind11 cmake ninja
	touch $@

.venv/built: .venv/tools pyproject.toml $(NATIVE_SOURCES)
	$(INSTALL) '.[test]'
	touch $@

demo: build
	awk '/^```python/ {inside = 1; next} /^```/ && inside {exit} inside' README.md | $(BIN)/python -
	$(BIN)/benchdnn-py --mode=CP --peer=numpy --max-ms-per-prb=200 --batch=transformer

test: build
	$(BIN)/python -m pytest --quiet --numprocesses=auto --maxprocesses=8 $(TEST_OPTIONS)

test-hard: test-random test-fuzz test-sizes test-asan test-tsan test-emulated

test-random: build
	$(BIN)/python -m tests.hard valid --every-isa --first $(SEED) --count $(PROBLEMS)
	$(BIN)/python -m tests.hard invalid --every-isa --first $(SEED) --count $$(($(PROBLEMS) * 3 / 10))

test-fuzz: build
	$(BIN)/python -m tests.hard tags --first $(SEED) --seconds $$(($(FUZZ_SECONDS) / 5))
	$(BIN)/python -m tests.hard commands --first $(SEED) --seconds $$(($(FUZZ_SECONDS) * 4 / 5))

test-sizes: build
	$(BIN)/python -m pytest --quiet --slow tests/hard/test_sizes.py

test-asan: build
	.ci/sanitize address

test-tsan: build
	.ci/sanitize thread

test-emulated: build
	.ci/emulate

lint: build
	$(INSTALL) '.[lint]'
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(FORMATTED)

docs: build
	$(INSTALL) '.[docs]'
	$(BIN)/mkdocs build

dist:
	PYTHON=$(PYTHON) .ci/package

peers: build
	$(INSTALL) '.[peers,models,plots]' $(PEER_PINS)

bench: peers
	.ci/bench

bench-quick: peers
	.ci/bench quick

clean:
	rm -rf .venv build dist
