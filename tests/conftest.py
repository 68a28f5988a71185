import functools
import os
from pathlib import Path

import jax
import pytest
from helpers import Result

from offbeat.base.process import collect_less
from offbeat.cli.main import main
from offbeat.dynamics import fitting
from offbeat.sweeps.executors.base import limits

# (B,) - (B, 1) is a silent (B, B) by default. Here it is an error.
jax.config.update("jax_numpy_rank_promotion", "raise")

# No test may fetch a Minari dataset from anywhere but its own stand-in.
os.environ["HF_HUB_OFFLINE"] = "1"

# Each core has a test of its own, and more threads would only wait for each other.
os.environ.update(limits(cpus=1, gpus=0))
collect_less()

# Compiling is most of the tests' time, and these flags cut it to a third. A later JAX, whose flags
# may differ, compiles as a user's run does.
if (version := jax.__version_info__[:2]) <= (0, 12):
    os.environ["XLA_FLAGS"] = (
        "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
        "--xla_cpu_parallel_codegen_split_count=1"
    ) + " --xla_cpu_use_fusion_emitters=false" * (version == (0, 10))


@pytest.fixture
def optimised(monkeypatch):
    """For a long training, whose block is worth compiling well."""
    options = {"xla_backend_optimization_level": 1}
    compile = functools.partialmethod(jax.stages.Lowered.compile, compiler_options=options)
    monkeypatch.setattr(jax.stages.Lowered, "compile", compile)


@pytest.fixture(scope="session", autouse=True)
def optimised_fits():
    """A plant model's long fit is always worth it."""
    plain, options = fitting._train, {"xla_backend_optimization_level": 2}
    well = jax.jit(plain.__wrapped__, static_argnames="loss", compiler_options=options)
    fitting._train = lambda *given: (well if given[-2] >= 1000 else plain)(*given)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests' compiled programs out of the user's own cache, and shared by all workers."""
    root = tmp_path_factory.getbasetemp()
    in_worker = "PYTEST_XDIST_WORKER" in os.environ
    os.environ["OFFBEAT_CACHE_DIR"] = str((root.parent if in_worker else root) / "cache")


@pytest.fixture
def public_data():
    folder = os.environ.get("OFFBEAT_PUBLIC_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("OFFBEAT_PUBLIC_DATA does not name the public datasets")
    return Path(folder)


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process."""

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        return Result(status, *capsys.readouterr())

    return run
