"""Skipped without a GPU."""

import io

import pytest
import torch

from rl_service.networks.recording import Recorded
from tests.helpers import measure, trained, trial_of
from tests.test_algorithms import ALL_REWARDS, PAYS, QUICK, small_trial

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.usefixtures("ray_cluster"),
]


@pytest.fixture(autouse=True, params=["0", "1"], ids=["plain", "graphs"])
def cuda_graphs(request, monkeypatch):
    monkeypatch.setenv("RL_SERVICE_CUDA_GRAPHS", request.param)


def test_a_cuda_graph_takes_new_inputs_and_repeats_its_writes_once_for_each_call():
    total = torch.zeros(2, device="cuda")
    recorded = Recorded(lambda batch: {"sum": total.add_(batch["x"]).sum()})
    sums = [recorded({"x": torch.full((2,), value, device="cuda")})["sum"] for value in (1.0, 2.0, 4.0)]
    assert torch.stack(sums).tolist() == [2, 6, 14]


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.parametrize("num_learners", [0, 1])
def test_every_algorithm_learns_with_every_reward_on_half_a_gpu(name, num_learners):
    rewards = {key: section | {"weight": 0.01} for key, section in ALL_REWARDS.items()}
    env, pays = ("toys.py:Matching", "task") if name == "sac" else ("toys.py:Buttons", PAYS)
    trial = trial_of(env, QUICK[name], rewards | {pays: {}}, num_learners=num_learners, num_gpus_per_learner=0.5)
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
