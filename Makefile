# Each target sets up all that it needs in .venv, and rebuilds only what has changed.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
NATIVE_SOURCES := CMakeLists.txt $(shell find src_cpp)
FORMATTED := $(shell find src_cpp primlib tests -name '*.h' -o -name '*.cpp' -o -name '*.cu*')

.PHONY: build demo test lint clean

build: .venv/built

.venv/tools:
	$(PYTHON) -m venv .venv
	$(PIP) scikit-build-core pybind11 cmake ninja
	touch $@

.venv/built: .venv/tools pyproject.toml $(NATIVE_SOURCES)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(PIP) --no-build-isolation --editable '.[test]'
	touch $@

demo: build
	awk '/^```python/ {inside = 1; next} /^```/ && inside {exit} inside' README.md | $(BIN)/python -
	$(BIN)/benchdnn-py --mode=CP --peer=numpy --max-ms-per-prb=200 --batch=transformer

test: build
	$(BIN)/python -m pytest --quiet --numprocesses=auto --maxprocesses=8 $(TEST_OPTIONS)

lint: build
	PATH="$(CURDIR)/$(BIN):$$PATH" $(PIP) --no-build-isolation --editable '.[lint]'
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(FORMATTED)

clean:
	rm -rf .venv build
