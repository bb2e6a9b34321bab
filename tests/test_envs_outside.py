"""Envs from other people's packages, with a spec of three lines."""

import imageio.v3 as imageio
import numpy as np
import onnxruntime
import pytest

import rl_service

pytestmark = pytest.mark.slow

# Only the budgets differ, with the env's speed.
ENVS = {
    "highway-env": ("{id: highway-fast-v0}", 64),
    "Gymnasium-Robotics": ("{id: PointMaze_UMaze-v3}", 2048),
    "MiniGrid": ("{id: MiniGrid-Empty-5x5-v0}", 2048),
    "POPGym": ("{id: popgym-PositionOnlyCartPoleEasy-v0}", 2048),
    "MinAtar": ("{id: MinAtar/Breakout-v1}", 2048),
    "ale-py": ("{id: ALE/Boxing-v5}", 64),
    "EnvPool": ("{id: CartpoleSwingup-v1, backend: envpool}", 2048),
}


@pytest.mark.parametrize("package", ENVS)
def test_ppo_trains_evaluates_films_and_exports(package, ray_cluster, tmp_path):
    env, budget = ENVS[package]
    (tmp_path / "spec.yaml").write_text(f"env: {env}\nalgorithm: {{name: ppo}}\nstop: {{env_steps: {budget}}}\n")
    [trial] = rl_service.tune(tmp_path / "spec.yaml", output=tmp_path / "out", num_cpus=1).to_dict("records")
    assert trial["state"] == "finished" and np.isfinite(trial["eval/task_return"])
    assert rl_service.evaluate(trial["folder"], episodes=2)["length"].min() > 0

    frames = imageio.imread(f"{trial['folder']}/artifacts/video.mp4", plugin="FFMPEG", index=...)
    assert len(frames) > 1 and frames[0].std() > 5

    rl_service.export(trial["folder"], tmp_path / "policy.onnx")
    policy = rl_service.load_policy(trial["folder"])
    with policy.make_env() as playing:
        observation, _ = playing.reset(seed=0)
    arrays = policy.run.module.spaces.stack([observation])
    inputs = {name if name == "obs" else f"obs/{name}": array for name, array in arrays.items()}
    [action] = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, inputs)
    assert action[0] == pytest.approx(policy(observation), abs=1e-4)
