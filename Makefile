PYTHON ?= python3
PYTHONS = 3.11 3.12 3.13 3.14
VENV = .venv
# The environments of train-pythons, test-oldest and test-gpu.
VENVS = .venvs
# Added to the command, as in `make train ARGS=trainer.max_epochs=1` or `make test ARGS=tests/tables`.
ARGS =

PIP = $(VENV)/bin/python -m pip install --quiet --constraint constraints.txt
PYTEST = -m pytest -n 2 --dist loadgroup

.PHONY: train train-pythons test test-slow test-all test-oldest test-gpu install lint docs

train: $(VENV)/.train
	$(VENV)/bin/python train.py model=ple data=census $(ARGS)

train-pythons:
	set -e; for version in $(PYTHONS); do $(MAKE) train PYTHON=python$$version VENV=$(VENVS)/$$version; done

test: install
	$(VENV)/bin/python $(PYTEST) -m "not slow" $(ARGS)

test-slow: install
	$(VENV)/bin/python $(PYTEST) -m slow $(ARGS)

test-all: install
	$(VENV)/bin/python $(PYTEST) --slow $(ARGS)

test-oldest: $(VENVS)/oldest/.install
	$(VENVS)/oldest/bin/python $(PYTEST) $(ARGS)

test-gpu: $(VENVS)/gpu/.install
	$(VENVS)/gpu/bin/python -m pytest tests/gpu --slow $(ARGS)

install: $(VENV)/.install

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

docs: install
	$(VENV)/bin/mkdocs build --strict --quiet

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.train: pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	$(PIP) --editable .
	touch $@

$(VENV)/.install: pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	$(PIP) --editable ".[dev,benchmarks]"
	touch $@ $(VENV)/.train

# The oldest Python, with the lowest version of each package that pyproject.toml names.
$(VENVS)/oldest/.install: pyproject.toml
	python$(firstword $(PYTHONS)) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet uv
	$(@D)/bin/uv pip install --quiet --python $(@D) --resolution lowest-direct --editable ".[test]"
	touch $@

# This environment sees the packages of $(PYTHON), so a machine's own CUDA build of PyTorch is the one tested,
# and only what is missing is installed.
$(VENVS)/gpu/.install: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(PYTHON) -c 'import sys; print(*(each for each in sys.path if each.endswith("-packages")), sep="\n")' > "$$(echo $(@D)/lib/python*/site-packages)/outer.pth"
	$(@D)/bin/python -m pip install --quiet --no-compile --editable ".[onnx,gradients,upgrad,gp,trees]" pytest
	touch $@
