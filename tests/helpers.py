"""Builds trials from specs written as dicts, and trains them in this process."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import yaml

from rl_service.policy.config import config_of
from rl_service.rollout.evaluation import evaluate, make_evaluation_envs
from rl_service.spec.load import Options, load_experiments

TOYS = Path(__file__).parent / "toys.py"


def write_spec(folder, spec, name="spec"):
    """The spec may refer to `toys.py:Name`."""
    (folder / "toys.py").write_bytes(TOYS.read_bytes())
    file = folder / f"{name}.yaml"
    file.write_text(spec if isinstance(spec, str) else yaml.safe_dump(spec, sort_keys=False), encoding="utf-8")
    return file


def experiment_of(spec, **options):
    with tempfile.TemporaryDirectory() as folder:
        return load_experiments([write_spec(Path(folder), spec)], Options(**options))[0]


def trial_of(env, algorithm, rewards=None, seed=0, **resources):
    spec = {
        "env": {"id": env} if isinstance(env, str) else env,
        "algorithm": {"name": algorithm} if isinstance(algorithm, str) else algorithm,
        "rewards": rewards or {"task": {}},
        "resources": resources,
        "seeds": [seed],
        "stop": {"env_steps": 1},
    }
    return experiment_of(spec).trials[0]


def module_of(trial):
    """An untrained RLModule. Needs no Ray cluster."""
    return config_of(trial).rl_module_spec.build()


@contextmanager
def trained(trial, env_steps=0):
    """Needs the `ray_cluster` fixture."""
    algorithm = config_of(trial).build_algo()
    try:
        while algorithm.env_steps < env_steps:
            algorithm.training_step()
        yield algorithm
    finally:
        algorithm.stop()


def measure(algorithm, episodes=20, explore=False):
    module = algorithm.env_runner.module
    envs = make_evaluation_envs(algorithm.config.env_settings, module, episodes)
    try:
        return evaluate(module, envs, episodes, seed=1, explore=explore).metrics
    finally:
        envs.close()
