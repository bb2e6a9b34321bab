import copy

import numpy as np
import pytest
import torch
from scipy.special import log_softmax

from rl_service.core.columns import map_columns
from rl_service.envs.batch import make_batch
from rl_service.networks.perceptron import Perceptron
from rl_service.rollout.collector import Collector
from tests.helpers import module_of, trained, trial_of

REWARDS = {"smirl": {}, "icm": {}, "rnd": {}, "count": {}, "diayn": {}, "metra": {}}
REWARDS |= {name: {} for name in ("episodic_count", "fact_count", "noveld", "e3b", "re3", "disagreement")}
PICTURES = {"id": "toys.py:Mixed", "observation_keys": ["picture", "speed", "room"]}
HOME = {"id": "rl_service/MyWayHome-v0", "kwargs": {"spawn": "sparse"}, "frame_stack": 4}


def rewards_and_steps(env, rewards, length=20):
    trial = trial_of(env, "random", rewards)
    torch.manual_seed(0)
    collector = Collector(module_of(trial), make_batch(trial.settings.env, 4), seed=0)
    return collector.agent.rewards, collector.collect(length, True).fragment.flat()


def in_numpy(perceptron, x):
    for layer in perceptron.layers:
        output = x @ layer.weight.detach().double().numpy().T + layer.bias.detach().double().numpy()
        x = np.maximum(output, 0)
    return output


def standardized(steps, key, limit, octaves=4):
    seen = steps.next_obs["obs"].double().numpy()
    x = np.clip((getattr(steps, key)["obs"].numpy() - seen.mean(0)) / seen.std(0), -limit, limit)
    angles = np.kron(x, 2.0 ** np.arange(octaves))
    return np.hstack([x, np.sin(angles), np.cos(angles)])


@pytest.mark.parametrize("env", ["toys.py:Toy", "toys.py:Matching"])
def test_icm_equals_its_formula(env):
    rewards, steps = rewards_and_steps(env, {"icm": {"eta": 3, "beta": 0.3}})
    rewards.update_statistics(steps)
    icm, actions = rewards.by_name["icm"], steps.actions.numpy()
    before, after = (in_numpy(icm.projection, standardized(steps, key, 10)) for key in ("obs", "next_obs"))
    encoded = np.eye(3)[actions] if actions.ndim == 1 else actions
    forward = 0.5 * np.square(in_numpy(icm.forward_model, np.hstack([before, encoded])) - after).sum(1)
    guess = in_numpy(icm.inverse_model, np.hstack([before, after]))
    inverse = -(log_softmax(guess, 1) * encoded).sum(1) if actions.ndim == 1 else np.square(guess - actions)
    np.testing.assert_allclose(rewards.score(steps).detach()[:, 0], 3 * forward, rtol=1e-4)
    assert rewards.losses(steps)["icm"].item() == pytest.approx(0.7 * inverse.mean() + 0.3 * forward.mean(), rel=1e-4)


def test_rnd_equals_its_formula():
    rewards, steps = rewards_and_steps("toys.py:Toy", {"rnd": {}})
    rewards.update_statistics(steps)
    rnd, x = rewards.by_name["rnd"], standardized(steps, "next_obs", 5)
    expected = np.square(in_numpy(rnd.predictor[1], x) - in_numpy(rnd.target[1], x)).mean(1)
    np.testing.assert_allclose(rewards.score(steps).detach()[:, 0], expected, rtol=1e-4)


def test_count_equals_its_formula():
    rewards, steps = rewards_and_steps("toys.py:Toy", {"count": {"bin_width": 0.25}})
    assert (steps.rewards == 1).all()
    rewards.update_statistics(steps)
    cells = np.round(steps.next_obs["obs"].numpy() / 0.25)
    visits = (cells[:, None] == cells).all(2).sum(1)
    np.testing.assert_allclose(rewards.score(steps)[:, 0], (visits + 1) ** -0.5, rtol=1e-6)


def test_diayn_equals_its_formula():
    rewards, steps = rewards_and_steps("toys.py:Toy", {"diayn": {"num_skills": 5}})
    rewards.update_statistics(steps)
    log_q = log_softmax(in_numpy(rewards.by_name["diayn"].discriminator, standardized(steps, "next_obs", 10, 0)), 1)
    expected = log_q[np.arange(80), steps.states["diayn"].argmax(1)] + np.log(5)
    np.testing.assert_allclose(rewards.score(steps).detach()[:, 0], expected, atol=1e-5)


def test_mixing_by_hand():
    sections = {"count": {"normalize": "scale"}, "smirl": {"weight": 2}, "task": {"weight": 0.5, "clip": 4}}
    mixer = rewards_and_steps("toys.py:Toy", sections)[0].mixer
    # Two steps of one env. The count's discounted sums are 1 and 4.99; SMiRL has mean -3 and deviation 2.
    mixer.update(np.array([[[1, -1, 0]], [[4, -5, 0]]], np.float32))
    assert mixer(torch.tensor([3.99, 1, 10])).tolist() == pytest.approx([2, 4, 2])
    # After a death, SMiRL alone goes on paying: its last reward, or at best a deviation below the mean.
    raw = torch.tensor([[1.0, -9, 1], [1, 0, 1], [1, -9, 1]])
    paid = mixer.pay(raw, torch.tensor([True, True, False]), discount_left=10)
    assert (paid - mixer(raw)).tolist() == [[0, -60, 0], [0, -20, 0], [0, 0, 0]]


@pytest.mark.parametrize("env", ["toys.py:Toy", PICTURES], ids=["vector", "image"])
def test_reordering_the_steps_only_reorders_the_rewards(env):
    rewards, steps = rewards_and_steps(env, REWARDS)
    rewards.update_statistics(steps)
    order = torch.randperm(80)
    torch.testing.assert_close(rewards.score(map_columns(lambda x: x[order], steps)), rewards.score(steps)[order])


@pytest.mark.parametrize(
    "env",
    ["toys.py:Forever", {"id": "toys.py:Quitting", "kwargs": {"scale": 1e4}}, PICTURES],
    ids=["constant", "huge", "bytes"],
)
def test_rewards_stay_finite(ray_cluster, env):
    with trained(trial_of(env, {"name": "ppo", "train_batch_size": 128, "num_epochs": 2}, REWARDS), 500) as run:
        assert np.isfinite(list(run.take_metrics().values())).all()
        assert all(weight.isfinite().all() for weight in run.get_weights().values())


def test_icm_ignores_noise_that_a_pixel_predictor_cannot():
    rewards, steps = rewards_and_steps("toys.py:NoisyTelevision", {"icm": {"feature_size": 32}}, length=3000)
    pixels = Perceptron([256 + 3, 128, 256])

    def pixel_errors(batch):
        x, y = (getattr(batch, key)["obs"].flatten(1) / 255 for key in ("obs", "next_obs"))
        return (pixels(torch.cat([x, torch.eye(3)[batch.actions]], 1)) - y).square().sum(1)

    optimizer = torch.optim.Adam([*rewards.parameters(), *pixels.parameters()], 1e-3)
    for rows in torch.randint(11_000, (600, 64)):
        batch = map_columns(lambda x, rows=rows: x[rows], steps)
        optimizer.zero_grad()
        (rewards.losses(batch)["icm"] + pixel_errors(batch).mean()).backward()
        optimizer.step()

    # What the noise alone costs, as a share of the surprise when the bar too does something unforeseen.
    unseen = map_columns(lambda x: x[11_000:], steps)
    surprising = copy.replace(unseen, actions=(unseen.actions + 1) % 3)
    with torch.no_grad():
        assert rewards.score(unseen).mean() / rewards.score(surprising).mean() < 0.03
        assert pixel_errors(unseen).mean() / pixel_errors(surprising).mean() > 0.1


@pytest.fixture(scope="module")
def random_walk_home():
    return rewards_and_steps(HOME, {"task": {}}, length=1000)[1]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))])
def test_icms_features_do_not_collapse_on_dim_frames(random_walk_home, seed):
    torch.manual_seed(seed)
    rewards = module_of(trial_of(HOME, "random", {"icm": {}}, seed)).rewards
    optimizer = torch.optim.Adam(rewards.parameters(), rewards.by_name["icm"].settings.lr)
    for rows in torch.randint(4000, (250, 64)):
        optimizer.zero_grad()
        rewards.losses(map_columns(lambda x, rows=rows: x[rows], random_walk_home))["icm"].backward()
        optimizer.step()
    # Constant features leave the inverse model to guess among four actions, and the forward model no error.
    at_collapse = (1 - 0.2) * np.log(4)
    assert rewards.losses(map_columns(lambda x: x[:1000], random_walk_home))["icm"] < 0.8 * at_collapse


@pytest.mark.parametrize("name", ["icm", "rnd", "count", "diayn"])
def test_every_step_of_a_replayed_window_is_rescored(ray_cluster, name):
    algorithm = {
        "name": "dqn",
        "hiddens": [8],
        "n_step": 3,
        "gamma": 0.5,
        "num_steps_sampled_before_learning_starts": 0,
    }
    with trained(trial_of("toys.py:Toy", algorithm, {name: {"normalize": "none"}}), 200) as run:
        [learner] = run.call_learners(lambda learner: learner)
        windows = learner.replay.sample(50, 3, np.random.default_rng(0))
        stale = learner.prepare_batch(windows).reward
        run.training_step()
        expected = torch.zeros(50)
        for k in range(3):
            steps = learner.read_steps(windows.positions[:, k], windows.positions[:, k + 1])
            expected += 0.5**k * learner.rewards.score(steps)[:, 0].detach() * torch.from_numpy(windows.taken[:, k])
        torch.testing.assert_close(learner.prepare_batch(windows).reward, expected)
        assert not torch.allclose(stale, expected, rtol=1e-2)


def test_a_reward_is_trained_on_its_share_of_a_batch():
    whole, steps = rewards_and_steps("toys.py:Toy", {"icm": {}})
    quarter, _ = rewards_and_steps("toys.py:Toy", {"icm": {"batch_share": 0.25}})
    assert quarter.losses(steps) == whole.losses(map_columns(lambda x: x[:20], steps)) != whole.losses(steps)
