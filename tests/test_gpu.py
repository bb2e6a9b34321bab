"""Skipped without a GPU."""

import io
import os

import pytest
import torch

from rl_service.networks import recording
from rl_service.networks.recording import Recorded
from tests.helpers import measure, trained, trial_of, write_spec
from tests.test_algorithms import ALL_REWARDS, PAYS, QUICK, small_trial

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.usefixtures("ray_cluster"),
]

PICTURES = {"id": "toys.py:Mixed", "observation_keys": ["picture", "speed", "room"]}
SOME_FEATURES = {"task": {}, "diayn": {"features": [1, 0]}, "icm": {"features": [1]}, "rnd": {"times": "e3b"}}


@pytest.fixture(autouse=True)
def cuda_graphs(monkeypatch):
    monkeypatch.setenv("RL_SERVICE_CUDA_GRAPHS", "1")


def test_a_cuda_graph_takes_new_inputs_and_repeats_its_writes_once_for_each_call():
    total = torch.zeros(2, device="cuda")
    recorded = Recorded(lambda batch: {"sum": total.add_(batch["x"]).sum()})
    sums = [recorded({"x": torch.full((2,), value, device="cuda")})["sum"] for value in (1.0, 2.0, 4.0)]
    assert torch.stack(sums).tolist() == [2, 6, 14]


def test_work_on_the_cpu_is_repeated_too():
    calls = torch.zeros(())
    recorded = Recorded(lambda batch: {"x": batch["x"][[1, 0]] * calls.add_(1)})
    results = [recorded({"x": torch.tensor([1.0, 2], device="cuda")})["x"].tolist() for _ in range(3)]
    assert results == [[2, 1], [4, 2], [6, 3]]


@pytest.mark.parametrize(
    ("name", "more", "env", "rewards"),
    [(name, {}, PICTURES | {"kwargs": {"continuous": name == "sac"}}, ALL_REWARDS) for name in QUICK]
    + [("dqn", {"precision": "bfloat16", "n_step": 3, "dueling": True}, PICTURES | {"frame_stack": 2}, None)]
    + [(name, {}, "toys.py:Matching", SOME_FEATURES) for name in ("ppo", "sac")]
    + [(name, {}, "toys.py:Cards", {"smirl": {}}) for name in ("ppo", "fhq")]
    + [("ppo", {}, {"id": "toys.py:Cockpit", "kwargs": {"kind": "mixed"}}, {"task": {}, "icm": {}})]
    + [("dqn", {}, {"id": "toys.py:Cockpit", "kwargs": {"kind": "named"}}, {"task": {}, "icm": {}})]
    + [("ppo", {"recurrent": "lstm", "max_seq_len": 4}, PICTURES, None)]
    + [("dqn", {"recurrent": "gru", "max_seq_len": 4}, "toys.py:Cards", None)]
    + [("sac", {"recurrent": "lstm", "max_seq_len": 4}, "toys.py:Matching", None)],
)
def test_cuda_graphs_learn_exactly_what_plain_execution_does(monkeypatch, name, more, env, rewards):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    briefly = {"rollout_fragment_length": 10} if "hiddens" in QUICK[name] else {"num_epochs": 2}
    settings = QUICK[name] | briefly | more | {"lr": [[0, 3e-3], [500, 1e-4]], "grad_clip": 0.5}
    trial = trial_of(env, settings, rewards, num_gpus_per_learner=1)
    with trained(trial, 500) as run:
        [replays] = run.call_learners(lambda learner: learner._descend._replays.values())
        assert {type(replay) for replay in replays} == {recording._CudaGraph}
        graphed = run.get_weights()
    monkeypatch.setattr(Recorded, "__call__", lambda self, *batches: self.function(*batches))
    with trained(trial, 500) as run:
        torch.testing.assert_close(graphed, run.get_weights(), rtol=0, atol=0)


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.parametrize("num_learners", [0, 1])
def test_every_algorithm_learns_with_every_reward_on_half_a_gpu(name, num_learners):
    rewards = {key: section | {"weight": 0.01} for key, section in ALL_REWARDS.items()}
    env, pays = ("toys.py:Matching", "task") if name == "sac" else ("toys.py:Buttons", PAYS)
    rewards |= {pays: {"normalize": "none"}}
    trial = trial_of(env, QUICK[name], rewards, num_learners=num_learners, num_gpus_per_learner=0.5)
    with trained(trial, 5000) as run:
        assert run.call_learners(lambda learner: getattr(learner, "replay", learner).device.type) == ["cuda"]
        metrics = measure(run)
    assert metrics["eval/task_return"] > 9 if name == "sac" else metrics["eval/pressed"] > 0.95


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.parametrize(("before", "after"), [(0, 1), (1, 0)])
def test_a_checkpoint_moves_between_cpu_and_gpu(name, before, after):
    file = io.BytesIO()
    with trained(small_trial(name, num_gpus_per_learner=before), 500) as original:
        torch.save(original.get_state(), file)
        weights, updates = original.get_weights(), original.updates
    with trained(small_trial(name, num_gpus_per_learner=after)) as restored:
        restored.set_state(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
        torch.testing.assert_close(restored.get_weights(), weights, rtol=0, atol=0)
        restored.training_step()
        assert restored.updates > updates


def test_two_trials_share_a_gpu_and_their_policies_run_without_one(cli, tmp_path):
    spec = {"env": PICTURES, "algorithm": QUICK["dqn"] | {"lr": 1e-3}, "rewards": {"task": {}, "rnd": {}}, "seeds": 2}
    spec |= {"resources": {"num_gpus_per_learner": 0.5}, "evaluation": {"video": False}, "stop": {"env_steps": 3000}}
    spec |= {"claims": [{"metric": "eval/task_return", "above": 9}]}
    assert "2 finished" in cli("tune", write_spec(tmp_path, spec)).stdout
    cli("report", "spec.yaml", "--check")
    folder = next(tmp_path.rglob("trial.json")).parent
    cli("evaluate", folder, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
