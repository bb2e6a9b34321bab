"""Results that release 0.1.0 stored, on Python 3.11, must keep working.

data/format1.tar.xz holds five specs, the output folder that commit 3491ec8 made of them, and the returns that it
gave for `evaluate(episodes=4, seed=1)`. The folder was written at /results. Never make it anew with later code.
data/format1_warm.tar.xz holds trials of continuous PPO with `start_from`, which that commit made on Python 3.14.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import rl_service
from rl_service.store.folder import TrialFolder
from rl_service.store.location import Location
from rl_service.tracking.store import Tracking

ARCHIVE = Path(__file__).parent / "data/format1.tar.xz"
FINISHED = ["ppo", "dqn", "sac", "warm"]


def unpack(folder):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder)
    return json.loads((folder / "returns.json").read_text())


@pytest.fixture
def returns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored = unpack(tmp_path)
    return {f"rl_results/{name}": values for name, values in stored.items()}


def test_they_evaluate_to_the_same_returns(returns):
    for folder, expected in returns.items():
        assert rl_service.evaluate(folder, episodes=4, seed=1)["task_return"].tolist() == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("name", ["ppo/curious", "dqn/default", "sac/default"])
def test_their_export_acts_as_their_policy_does(returns, name):
    [folder] = (folder for folder in returns if name in folder)
    skill = 1 if "dqn" in name else None
    rl_service.export(folder, "policy.onnx", skill=skill)
    session, policy = onnxruntime.InferenceSession("policy.onnx"), rl_service.load_policy(folder, skill=skill)
    states = {i.name: np.zeros([1, *i.shape[1:]], np.float32) for i in session.get_inputs() if "state/" in i.name}
    env = policy.make_env()
    observation, _ = env.reset(seed=0)
    for step in range(6):
        flags = {"first": np.array([step == 0]), "died": np.array([False])} if states else {}
        action, *following = session.run(None, {"obs": observation[None]} | states | flags)
        states = dict(zip(states, following, strict=True))
        assert action[0] == pytest.approx(policy(observation), abs=1e-5)
        observation, *_ = env.step(action[0])


def test_the_report_shows_them(returns, cli):
    text = cli("report", *(f"{name}.yaml" for name in FINISHED)).stdout
    assert "rewards.icm.normalize defaults to none" in " ".join(text.split())
    assert "the critic predicts standardised returns" in " ".join(text.split())
    assert all(value in text for value in ("82.98", "13.9", "-331.7", "-228.7"))


def test_they_go_on_training_in_their_own_folders(returns, ray_cluster):
    for spec, budget in {"ppo": 1536, "dqn": 1536, "sac": 1536, "unfinished": 4096}.items():
        options = {"set": [f"stop.env_steps={budget}"], "variants": ["curious"] if spec == "ppo" else []}
        # The changelog's upgrade step.
        options["set"] += [
            f"variants.curious.rewards.icm.{old}" for old in ("normalize=none", "octaves=0") if spec == "ppo"
        ]
        options["set"] += ["algorithm.normalize_values=false", "algorithm.initial_log_std=0"] * (spec == "ppo")
        [before] = (TrialFolder(Location.of(name)) for name in returns if f"/{spec}/" in name and "skilled" not in name)
        rows, [run_id] = before.rows(), before.mlflow_link.read_json()["run_ids"]
        trials = rl_service.tune(f"{spec}.yaml", **options, num_cpus=1)
        assert (list(trials["folder"]), list(trials["state"])) == ([str(before.root)], ["finished"])
        added = before.rows()[len(rows) :]
        assert before.rows()[: len(rows)] == rows
        assert added[-1]["env_steps"] == budget
        assert added[0]["perf/updates"] > rows[-1]["perf/updates"]

        client = Tracking.resolve(None, Location.of("rl_results")).client()
        run, history = client.get_run(run_id), client.get_metric_history(run_id, "perf/updates")
        assert (run.info.status, run.info.lifecycle_stage) == ("FINISHED", "active")
        assert sorted(point.step for point in history) == [row["env_steps"] for row in before.rows()]
        assert f"env_steps: {budget}" in Path(f"rl_results/mlflow_artifacts/{run_id}/artifacts/spec.yaml").read_text()


@pytest.mark.parametrize("variant", ["plain", "narrow"])
def test_a_warm_start_goes_on_once_it_leaves_the_noise_to_its_source(tmp_path, monkeypatch, cli, ray_cluster, variant):
    monkeypatch.chdir(tmp_path)
    with tarfile.open(ARCHIVE.with_name("format1_warm.tar.xz")) as archive:
        archive.extractall(tmp_path)
    assert cli("report", "warm.yaml").stdout.count("-140.2") == 4

    source, warm = Path("source.yaml"), Path("warm.yaml")
    source.write_text(source.read_text().replace("name: ppo", "name: ppo, normalize_values: false, initial_log_std: 0"))
    upgraded = warm.read_text().replace("name: ppo", "name: ppo, normalize_values: false")
    warm.write_text(upgraded.replace("initial_log_std: -1", ""))
    [before] = tmp_path.glob(f"rl_results/warm/{variant}-*")
    rows = TrialFolder(Location.of(str(before))).rows()
    trials = rl_service.tune("warm.yaml", set=["stop.env_steps=512"], variants=[variant], num_cpus=1)
    assert (list(trials["folder"]), list(trials["state"])) == ([str(before)], ["finished"])
    after = TrialFolder(Location.of(str(before))).rows()
    assert after[: len(rows)] == rows and after[-1]["env_steps"] == 512
