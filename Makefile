PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --no-compile

# Installing leaves bytecode to the first import, since most of what it brings is never imported.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-slow lint docs fuzz mistakes wheel-check lowest peers plants

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --quiet --constraint constraints.txt --editable ".[dev,mujoco,dm-control,minari,onnx,tensorboard,wandb,ray,video]"
	$(INSTALL) --quiet --constraint constraints.txt --no-deps gymnax==1.1.0 flax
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

# The lowest version that pyproject.toml allows of each dependency, and the tests that use them most.
LOWEST_TESTS := tests/data/formats tests/data/tables/test_dialects.py tests/envs tests/exporters/test_onnx.py \
	tests/jax_envs tests/learner tests/algorithms/test_iql.py tests/algorithms/test_sac.py \
	tests/runs/test_loggers.py tests/test_stored_formats.py

lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	.venv-lowest/bin/pip install --quiet uv
	.venv-lowest/bin/uv pip install --quiet --python .venv-lowest --resolution lowest-direct \
		--editable ".[mujoco,gymnax,minari,onnx,tensorboard,wandb,ray,video]"
	.venv-lowest/bin/uv pip install --quiet --python .venv-lowest pytest pytest-xdist hypothesis pandas pyarrow
	.venv-lowest/bin/offbeat demo --out .venv-lowest/demo
	.venv-lowest/bin/pytest --numprocesses auto --maxprocesses 4 -m "not slow" $(LOWEST_TESTS)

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
	$(PYTHON) -m venv .venv-peers/small
	.venv-peers/small/bin/python -m pip install --quiet "rltools[mkl]==2.2.1" rejax==0.1.3 gymnasium
