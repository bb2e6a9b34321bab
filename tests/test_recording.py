import numpy as np
import pytest
import torch

from rl_service.networks.recording import Recorded
from tests.helpers import trained, trial_of
from tests.test_algorithms import ALL_REWARDS, QUICK


def test_a_recording_takes_new_inputs_and_follows_weights_without_running_the_function():
    weight, calls = torch.tensor([[1.0, 2], [3, 4]]), []

    def function(batch):
        calls.append(1)
        total = torch.tensor([10.0, 20]).add_(batch["a"] @ weight.t().double().float())
        return {"y": total - batch["more"]["b"].chunk(1)[0]}

    recorded, ones = Recorded(function), torch.ones(2)
    assert recorded({"a": ones, "more": {"b": ones}})["y"].tolist() == [12, 26]
    weight.mul_(2)
    assert recorded({"a": torch.tensor([1.0, 0]), "more": {"b": ones}})["y"].tolist() == [11, 25]
    assert len(calls) == 1
    assert recorded({"a": ones, "more": {"b": torch.zeros(3, 2)}})["y"].tolist() == [[16, 34]] * 3
    assert len(calls) == 2


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.sum() > 0,
        lambda x: x.tolist(),
        lambda x: x.numpy().any(),
        lambda x: np.sum(np.asarray(x)),
        lambda x: len(x[x > 0]),
        lambda x: len(x.nonzero()),
        lambda x: len(x.unique()),
        lambda x: f"{x[0]:.1f}",
    ],
)
def test_a_branch_on_a_value_is_refused(inference, read):
    recorded = Recorded(lambda batch: batch if read(batch["x"]) else {})
    with torch.inference_mode(inference), pytest.raises(TypeError, match="value to Python"):
        recorded({"x": torch.ones(2)})


@pytest.mark.parametrize(
    ("name", "more"),
    [(name, {}) for name in QUICK]
    # Most processors only emulate it.
    + [pytest.param(name, {"precision": "bfloat16"}, marks=pytest.mark.slow) for name in QUICK]
    + [(name, {"recurrent": cell, "max_seq_len": 4}) for name, cell in [("ppo", "lstm"), ("dqn", "gru")]],
    ids=str,
)
def test_recorded_training_equals_plain_training(ray_cluster, monkeypatch, name, more):
    env = {"id": "toys.py:Mixed", "kwargs": {"continuous": name == "sac"}}
    env["observation_keys"] = ["picture", "speed", "room"]
    briefly = {"rollout_fragment_length": 10} if "hiddens" in QUICK[name] else {"num_epochs": 1}
    settings = QUICK[name] | briefly | more | {"lr": [[0, 3e-3], [500, 1e-4]], "grad_clip": 0.5}
    trial, results = trial_of(env, settings, ALL_REWARDS), []
    for _ in range(2):
        with trained(trial, 300) as run:
            losses = {key: value for key, value in run.take_metrics().items() if key.startswith("loss/")}
            results.append((run.get_weights(), losses))
        monkeypatch.setattr(Recorded, "__call__", lambda self, *batches: self.function(*batches))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_the_python_in_a_users_loss_runs_at_every_update(ray_cluster):
    with trained(trial_of("toys.py:Buttons", QUICK["dqn"], {"toys.py:CountsItsLosses": {}}), 300) as run:
        assert run.env_runner.module.rewards.by_name["countsitslosses"].calls == run.updates > 1


def test_a_result_in_scratch_space_outlasts_the_next_call():
    recorded = Recorded(lambda batch: {"row": batch["x"].new_empty(2, 3).copy_(batch["x"]).unbind()[1].mul_(2)})
    rows = [recorded({"x": torch.full((3,), value)})["row"] for value in (1.0, 2.0, 3.0)]
    assert [row[0].item() for row in rows] == [2, 4, 6]
