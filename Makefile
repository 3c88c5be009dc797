# Each target makes the environment that it needs. Choose another Python with `make test PYTHON=python3.13`.
PYTHON ?= python3
TORCH ?= torch==2.13.0
DEMO = .venv-demo
DEV = .venv-dev
# The cases that have a row in the manual's table. Time others with `make bench CASES=benchmarks/cases/pandas`.
CASES ?= $(shell sed -nE 's,^\| ([a-z]+/[a-z0-9_]+) \|.*,benchmarks/cases/\1,p' docs/performance.md)

.PHONY: demo test lint bench

demo: $(DEMO)/ready
	rm -rf build/demo && mkdir -p build/demo && cp examples/trace_adagrad/program.py build/demo/
	cd build/demo && ../../$(DEMO)/bin/speedwell fix program.py

test: $(DEV)/ready
	$(DEV)/bin/pytest -n 2 --dist loadfile

lint: $(DEV)/ready
	$(DEV)/bin/ruff check
	$(DEV)/bin/ruff format --check
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports

bench: $(DEV)/ready
	mkdir -p build
	$(DEV)/bin/python benchmarks/judge.py $(CASES) --json build/judge.json
	$(DEV)/bin/python benchmarks/peers.py $(filter-out benchmarks/cases/traps/%,$(CASES)) --json build/peers.json
	$(DEV)/bin/python benchmarks/table.py build/judge.json build/peers.json

$(DEMO)/ready: pyproject.toml
	$(PYTHON) -m venv $(DEMO)
	$(DEMO)/bin/pip install --quiet -e .
	touch $@

$(DEV)/ready: pyproject.toml
	$(PYTHON) -m venv $(DEV)
	$(DEV)/bin/pip install --quiet $(TORCH)
	$(DEV)/bin/pip install --quiet -e ".[dev,openvino,tvm]"
	touch $@
