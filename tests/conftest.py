import os
import subprocess
import sys
from contextlib import closing

import pytest

from rl_service.cli import main
from rl_service.launch.session import prepare_environment, ray_session
from tests.lab import Lab

for name in ("RAY_ADDRESS", "RL_SERVICE_OUTPUT", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
prepare_environment(embedded=True)


@pytest.fixture(scope="session")
def ray_cluster():
    """The product's own embedded Ray, with more CPUs than the machine so that remote workers fit."""
    with ray_session(None, num_cpus=8):
        yield


@pytest.fixture
def cli(tmp_path):
    """Runs the real command in an empty working folder."""

    def run(*arguments, expect=0, timeout=300, **options):
        command = [sys.executable, "-m", "rl_service.cli", *map(str, arguments)]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=timeout, **options)
        assert result.returncode == expect, result.stdout + result.stderr
        return result

    return run


@pytest.fixture
def lab(tmp_path):
    with closing(Lab(tmp_path)) as lab:
        yield lab


@pytest.fixture
def run_here(tmp_path, monkeypatch, capsys):
    """Like `cli`, but in this process, which saves the imports. Returns all that the command printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, expect=0):
        capsys.readouterr()
        code, printed = main(list(map(str, arguments))), capsys.readouterr()
        assert code == expect, printed.out + printed.err
        return printed.out + printed.err

    return run
