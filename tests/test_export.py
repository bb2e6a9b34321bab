"""Exported files run in a process with neither Ray nor torch, against what the rollout code did."""

import subprocess
import sys
from contextlib import closing

import numpy as np
import onnxruntime
import pytest
import torch

import rl_service
from rl_service.algorithms.registry import ALGORITHMS
from rl_service.envs.batch import make_batch
from rl_service.rollout.collector import Collector
from tests.recorded import train

pytestmark = pytest.mark.usefixtures("ray_cluster")

REPLAY = """
import sys
import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession("policy.onnx")
steps = np.load("steps.npz")
batch = steps["first"].shape[1]
dtypes = {"tensor(float)": np.float32, "tensor(uint8)": np.uint8, "tensor(int64)": np.int64}
state = {i.name: np.zeros([batch, *i.shape[1:]], dtypes[i.type]) for i in session.get_inputs() if "state/" in i.name}
columns = {i.name: steps[i.name] for i in session.get_inputs() if i.name not in state}
actions, states = [], []
for t in range(len(steps["first"])):
    action, *following = session.run(None, {name: column[t] for name, column in columns.items()} | state)
    state = dict(zip(state, following))
    actions.append(action)
    states.append(following[0] if following else 0)
assert not {"torch", "ray"} & set(sys.modules)
np.savez("replayed.npz", actions=actions, states=states)
"""
TETRIS = {"env": {"id": "rl_service/Tetris-v0"}, "rewards": {"smirl": {"density": "bernoulli"}}}
PENDULUM = {"env": {"id": "Pendulum-v1", "max_episode_steps": 50, "frame_stack": 2}, "rewards": {"smirl": {}}}
DIAYN = {"env": {"id": "Pendulum-v1", "max_episode_steps": 10}, "rewards": {"diayn": {"num_skills": 4}}}


@torch.no_grad()
def play(run, steps, batch):
    """The file's inputs, and the actions that the training code takes on them."""
    module = run.module
    with closing(make_batch(run.trial.settings.env, batch)) as envs:
        collector = Collector(module, envs, seed=3)
        noise = module.noise((steps, batch), collector.player.generator.clone_state(), False, 0)
        fragment, episodes = collector.collect(steps, explore=False)
    assert len(episodes) >= 2 * batch
    inputs = {"first": fragment.episode_step == 0, "died": np.roll(fragment.died, 1, 0)}
    for name, part in module.rewards.spaces.parts.items():
        frames = fragment.obs[name]
        inputs[name if name == "obs" else f"obs/{name}"] = frames[:, :, -1] if part.frames > 1 else frames
    actions = module.actions.to_env(torch.from_numpy(fragment.actions).flatten(0, 1)).unflatten(0, (steps, batch))
    return inputs | ({} if noise is None else {"noise": noise.numpy()}), actions.numpy()


def export_and_replay(tmp_path, folder, steps, batch=3, **options):
    rl_service.export(str(folder.root), tmp_path / "policy.onnx", **options)
    inputs, expected = play(rl_service.load_policy(str(folder.root), **options).run, steps, batch)
    np.savez(tmp_path / "steps.npz", **inputs)
    subprocess.run([sys.executable, "-c", REPLAY], cwd=tmp_path, check=True)
    return inputs, expected, np.load(tmp_path / "replayed.npz")


@pytest.mark.parametrize("name", [name for name, settings in ALGORITHMS.items() if settings.has_policy])
def test_each_algorithm_picks_the_same_actions_over_whole_episodes(tmp_path, name):
    continuous = name in ("trpo", "sac")
    folder = train(tmp_path, algorithm={"name": name}, **(PENDULUM if continuous else TETRIS))
    inputs, expected, replayed = export_and_replay(tmp_path, folder, steps=200)
    assert replayed["actions"] == pytest.approx(expected, abs=1e-5)
    assert len(np.unique(expected)) > 1 or name == "noop"
    assert inputs["died"].any() or continuous
    assert ("noise" in inputs) == (name == "random")


def test_images_in_a_dict_observation(tmp_path):
    wrappers = ["minigrid.wrappers:RGBImgPartialObsWrapper"]
    env = {"id": "MiniGrid-Dynamic-Obstacles-5x5-v0", "max_episode_steps": 10, "wrappers": wrappers, "frame_stack": 2}
    env["observation_keys"] = ["image", "direction"]
    folder = train(tmp_path, env=env, rewards={"smirl": {"density": "vae"}}, resources={"num_envs_per_env_runner": 2})
    inputs, expected, replayed = export_and_replay(tmp_path, folder, steps=20)
    assert inputs["obs/image"].dtype == np.uint8
    assert (replayed["actions"] == expected).all()


def test_a_skill_is_fixed_or_drawn_anew_for_each_episode(tmp_path):
    folder = train(tmp_path, **DIAYN)
    _, expected, replayed = export_and_replay(tmp_path, folder, steps=20, skill=2)
    assert replayed["actions"] == pytest.approx(expected, abs=1e-5)
    assert (replayed["states"].argmax(-1) == 2).all()

    _, _, replayed = export_and_replay(tmp_path, folder, steps=300, batch=1)
    skills = replayed["states"].argmax(-1).reshape(30, 10)
    assert (skills == skills[:, :1]).all() and len(np.unique(skills)) > 1


def test_the_exporter_can_be_imported_after_rendering():
    pytest.importorskip("triton")
    code = """
from rl_service.envs.make import make_env
from rl_service.envs.settings import EnvSettings
env = make_env(EnvSettings(id="Hopper-v5"), render=True)
env.reset()
env.render()
import triton
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode >= 0


def test_a_mask_of_switches_is_an_input_of_two_flags_for_each(tmp_path):
    folder = train(tmp_path, env={"id": "toys.py:Switches"}, evaluation={"video": False})
    rl_service.export(str(folder.root), tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    seen = {"obs/table": np.ones((1, 2), np.float32), "obs/action_mask": np.float32([[0, 1]])}
    seen = {each.name: seen[each.name] for each in session.get_inputs() if each.name in seen}
    for flags, action in [([1, 0, 0, 1], [0, 1]), ([0, 1, 1, 0], [1, 0])]:
        assert session.run(None, seen | {"action_mask": np.array([flags], bool)})[0].tolist() == [action]
