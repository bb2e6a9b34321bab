"""Action spaces of every kind, and action masks."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch

import rl_service
from rl_service.envs.actions import ActionLayout
from rl_service.envs.masks import Mask
from rl_service.errors import InputError
from rl_service.networks.actions import actions_for
from rl_service.networks.distributions import distribution_for
from tests.helpers import measure, trained, trial_of
from tests.recorded import train
from tests.test_algorithms import QUICK
from tests.toys import Cockpit

pytestmark = pytest.mark.usefixtures("ray_cluster")


def cockpit(kind):
    return {"id": "toys.py:Cockpit", "kwargs": {"kind": kind}}


def cards(where, **more):
    return {"id": "toys.py:Cards", "kwargs": {"where": where}} | more


@pytest.mark.parametrize(
    ("name", "kind"),
    [("ppo", kind) for kind in Cockpit.SPACES]
    + [("trpo", "mixed"), ("dqn", "buttons"), ("dqn", "named"), ("fhq", "named"), ("sac", "sticks")],
)
def test_each_kind_of_action_is_learned_and_encoded(name, kind):
    rewards = {"task": {}, "icm": {"weight": 0, "feature_size": 4, "hiddens": [8]}}
    with trained(
        trial_of(cockpit(kind), QUICK[name], rewards), 10_000 if (name, kind) == ("ppo", "sticks") else 3000
    ) as run:
        assert measure(run)["eval/task_return"] > 9


@pytest.mark.parametrize("name", ["random", "noop"])
@pytest.mark.parametrize("env", [*map(cockpit, Cockpit.SPACES), cards("info")], ids=str)
def test_the_controls_stay_within_any_space_and_mask(name, env):
    with trained(trial_of(env, name)) as run:
        assert measure(run, 2)["eval/length"] == 10


def test_a_nested_action_by_hand():
    actions = actions_for(Cockpit.SPACES["mixed"])
    # The button's two scores and the gear's three, then the stick.
    chosen = actions.choose(torch.tensor([[0, 1, 5, 9, 2, -0.5]]), torch.tensor([[True, True, True, False, True]]))
    assert chosen.tolist() == [[1, 0, -0.5]] and actions.encode(chosen).tolist() == [[0, 1, 1, 0, 0, -0.5]]
    action = actions.layout.unpack(actions.to_env(chosen)[0].numpy())
    assert (action["gear"], action["arm"][0].tolist(), action["arm"][1].tolist()) == (0, [1], [1])


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [("dqn", "mixed", "needs discrete"), ("sac", "mixed", "needs continuous"), ("sac", "huge", "finite bounds")],
)
def test_actions_that_an_algorithm_cannot_take_are_refused(name, kind, message):
    with pytest.raises(InputError, match=f"{message}.*Try ppo"):
        trial_of(cockpit(kind), name)


@pytest.mark.parametrize(
    ("name", "where"),
    [("ppo", "info"), ("ppo", "method"), ("trpo", "observation"), ("dqn", "observation"), ("fhq", "info")],
)
def test_no_masked_action_is_taken_and_the_best_allowed_one_is_learned(name, where):
    with trained(trial_of(cards(where, frame_stack=2), QUICK[name]), 4000) as run:
        assert measure(run)["eval/best"] > 0.9


@pytest.mark.parametrize("options", [{"name": "dqn"}, {"name": "dqn", "double_q": False}, {"name": "fhq"}], ids=str)
def test_q_targets_bootstrap_only_from_allowed_actions(options):
    """The better of two cards averages 3 of 4. From the best of all five, the next step would be worth 1."""
    algorithm = QUICK[options["name"]] | options | {"lr": [[0, 1e-2], [6000, 1e-4]], "td_error_loss_fn": "mse"}
    with trained(trial_of(cards("info"), algorithm | {"epsilon": 1, "gamma": 0.5}), 6000) as run:
        [values] = run.env_runner.module.q({"vector": torch.ones(1, 2)}).detach()
    later = 0.75 if options["name"] == "dqn" else 0.5 * 0.75
    np.testing.assert_allclose(values if values.dim() == 1 else values[:, 1], np.arange(5) / 4 + later, atol=0.05)


def test_exploration_is_uniform_over_the_allowed_actions():
    with trained(trial_of(cards("info"), QUICK["dqn"] | {"epsilon": 1})) as run:
        assert measure(run, 200, explore=True)["eval/best"] == pytest.approx(0.5, abs=0.04)


def test_a_masked_distribution_by_hand():
    policy = distribution_for(actions_for(gym.spaces.Discrete(3)), 0)
    logits, mask = torch.tensor([[1.0, 50, 3]]).log(), torch.tensor([[True, False, True]])
    parameters = policy.parameters_of(logits, mask)
    assert policy.log_probability(parameters, torch.tensor([2])).item() == pytest.approx(np.log(0.75))
    assert policy.entropy(parameters).item() == pytest.approx(-0.25 * np.log(0.25) - 0.75 * np.log(0.75))
    assert policy.sample(logits, torch.tensor([[-torch.inf, 0, -torch.inf]]), mask).item() != 1


@pytest.mark.parametrize(
    ("kind", "mask", "flags"),
    [
        ("buttons", np.int8([0, 1, 2]), [1, 0, 0, 1, 1, 1]),
        ("buttons", [True, False] * 3, [1, 0] * 3),
        ("named", {"gear": [0, 1, 1], "flaps": (np.int8([1, 0]), np.int8([0, 0, 1]))}, [0, 1, 1, 1, 0, 0, 0, 1]),
        ("mixed", {"arm": None, "gear": np.float32([0, 1, 0])}, [1, 1, 0, 1, 0]),
    ],
)
def test_masks_are_read_in_the_forms_that_gymnasium_and_sb3_use(kind, mask, flags):
    assert Mask("info", ActionLayout(Cockpit.SPACES[kind])).flatten(mask).tolist() == flags


def test_a_mask_of_the_wrong_size_is_refused():
    with pytest.raises(InputError, match=r"4 entries, and the actions have 6 options.*env.action_mask"):
        Mask("info", ActionLayout(Cockpit.SPACES["buttons"])).flatten([1] * 4)


def test_tabular_learning_obeys_taxis_mask():
    with trained(trial_of("Taxi-v3", {"name": "q_learning", "num_runs": 4, "epsilon": 1}), 600) as run:
        # A pick-up or drop-off that the mask forbids costs 10.
        assert run.take_metrics()["episode/task_return"] >= -200
    unmasked = {"id": "Taxi-v3", "action_mask": False}
    with trained(trial_of(unmasked, {"name": "q_learning", "num_runs": 4, "epsilon": 1}), 600) as run:
        assert run.take_metrics()["episode/task_return"] < -500


@pytest.mark.parametrize("where", ["info", "observation"])
def test_a_loaded_policy_and_its_export_obey_the_mask(tmp_path, where):
    run = str(train(tmp_path, env=cards(where), algorithm={"name": "dqn"}).root)
    rl_service.export(run, tmp_path / "policy.onnx")
    session, policy = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), rl_service.load_policy(run)
    env = policy.make_env()
    observation, info = env.reset(seed=0)
    for _ in range(10):
        if where == "info":
            inputs = {"obs": observation, "action_mask": info["action_mask"].astype(bool)}
        else:
            inputs = {"obs/table": observation["table"], "obs/action_mask": observation["action_mask"].astype(np.uint8)}
        action = policy(observation, action_mask=info.get("action_mask"))
        assert session.run(None, {name: x[None] for name, x in inputs.items()})[0] == [action]
        observation, *_, info = env.step(action)
    if where == "info":
        with pytest.raises(ValueError, match=r"Pass action_mask=info\['action_mask'\]"):
            policy(observation)


def test_a_nested_action_is_exported_control_by_control(tmp_path):
    run = str(train(tmp_path, env=cockpit("mixed")).root)
    rl_service.export(run, tmp_path / "policy.onnx")
    session, observation = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), np.float32([0.2, 0.9])
    outputs = session.run(["action/arm/0", "action/arm/1", "action/gear"], {"obs": observation[None]})
    action = rl_service.load_policy(run)(observation)
    for found, expected in zip(outputs, [*action["arm"], action["gear"]], strict=True):
        assert found[0] == pytest.approx(expected, abs=1e-5) and found.shape[1:] == np.shape(expected)


def test_only_bounded_amounts_are_clipped_for_the_networks():
    space = gym.spaces.Box(np.float32([-2, -np.inf]), np.float32([2, np.inf]))
    assert actions_for(space).encode(torch.tensor([[5.0, 5.0]])).tolist() == [[1, 5]]
