PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --no-compile

# Installing leaves bytecode to the first import, since most of what it brings is never imported.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-slow lint docs fuzz mistakes wheel-check peers plants

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --quiet --constraint constraints.txt --editable ".[dev,mujoco,dm-control,minari,onnx,tensorboard,wandb,ray,video]"
	touch $@

demo: install
	$(BIN)/offbeat demo

PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test: install
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

mistakes: install
	$(BIN)/python fuzz/mistakes.py

wheel-check:
	$(PYTHON) tests/install_check.py

fuzz: install
	$(BIN)/python fuzz/tables.py

# The closed-loop benchmark takes only equations from these, so it leaves their dependencies out.
plants: install
	$(BIN)/python -m pip install --quiet --no-deps pcgym==0.1.8 tclab==1.0.0 pyserial==3.5

# The libraries that the benchmarks compare with, kept apart from offbeat's own environment.
# d3rlpy pins an older Gymnasium, so the online ones get an environment of their own.
peers:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet torch==2.13.0
	.venv-peers/bin/python -m pip install --quiet d3rlpy==2.8.1 safetensors "gymnasium[mujoco]"
	$(PYTHON) -m venv .venv-peers/online
	.venv-peers/online/bin/python -m pip install --quiet torch==2.13.0
	.venv-peers/online/bin/python -m pip install --quiet stable-baselines3==2.9.2 sbx-rl==0.28.0 "gymnasium[mujoco]"
