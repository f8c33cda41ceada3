PYTHON ?= python3
PIP = .venv/bin/python -m pip install --quiet --constraint constraints.txt

.PHONY: train test test-all install lint

train: .venv/.train
	.venv/bin/python train.py model=ple data=census

test: install
	.venv/bin/python -m pytest -n 2 --dist loadgroup

test-all: install
	.venv/bin/python -m pytest -n 2 --dist loadgroup --slow

install: .venv/.install

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/.train: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(PIP) --editable .
	touch $@

.venv/.install: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(PIP) --editable ".[dev,benchmarks]"
	touch $@ .venv/.train
