import math

import numpy as np
import pytest
import torch
from scipy import stats

from rl_service.envs.batch import make_batch
from rl_service.errors import InputError
from rl_service.rewards import Transitions
from rl_service.rollout.collector import Collector
from tests.helpers import experiment_of, measure, module_of, trained, trial_of
from tests.recorded import train


def smirl_on(env="toys.py:Toy", **settings):
    return module_of(trial_of(env, "random", {"smirl": settings})).rewards.by_name["smirl"]


def play(reward, frames, deaths=()):
    """The rewards of one episode, and its last state."""
    frames = [{"obs": torch.tensor(np.array([frame]), dtype=torch.float32)} for frame in frames]
    state, rewards = reward.begin(frames[0], torch.Generator()), []
    with torch.no_grad():
        for step, frame in enumerate(frames[1:], 1):
            died = torch.tensor([step in deaths])
            rewards.append(reward(Transitions({}, torch.zeros(1), frame, torch.zeros(1), died, state)).item())
            state = reward.advance(state, frame, died)
    return rewards, state.detach()


def test_bernoulli_by_hand():
    reward = smirl_on(density="bernoulli")
    rewards, state = play(reward, [[1, 0], [1, 1], [0, 1], [0, 0]], deaths=[3])
    # theta is [1/2, 0], then [2/3, 1/3], then [1/2, 1/2], at which a frame of coin flips is scored.
    assert rewards == pytest.approx([math.log(0.5 * 1e-4), math.log(1 / 9), math.log(1 / 4)], rel=1e-5)
    assert reward.observe(state)[0].tolist() == pytest.approx([2.5 / 5, 2.5 / 5, 3 / 1000])


@pytest.mark.parametrize("density", ["gaussian", "vae"])
def test_gaussian_log_densities_equal_scipys(density):
    reward, frames = smirl_on(density=density), np.random.default_rng(0).random((30, 2)) * [0.05, 4]
    rewards, state = play(reward, frames)
    x = reward.vae.mean(torch.tensor(frames).float()).detach().double().numpy() if reward.vae else frames

    def deviation(seen):
        return np.sqrt(np.maximum(seen.var(0) + 0.1 / len(seen), 0.01))

    expected = [stats.norm.logpdf(x[t], x[:t].mean(0), deviation(x[:t])).sum() for t in range(1, 30)]
    np.testing.assert_allclose(rewards, expected, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(reward.observe(state)[0, :-1], [*x.mean(0), *deviation(x)], atol=1e-5)


def test_a_gaussian_death_costs_the_mean_log_density_of_uniform_noise():
    rewards, _ = play(smirl_on(), [[0.2, 0.9], [0, 0]], deaths=[1])
    noise = (np.arange(10_000)[:, None] + 0.5) / 10_000
    assert rewards[0] == pytest.approx(stats.norm.logpdf(noise, [0.2, 0.9], 0.1**0.5).sum(1).mean(), rel=1e-4)


def test_images_are_shrunk_in_grey():
    reward = smirl_on({"id": "toys.py:Mixed", "observation_keys": ["picture"]}, image_size=[3, 2])
    picture = torch.zeros(1, 24, 24, 3, dtype=torch.uint8)
    picture[0, :8, :12, 0] = 255
    state = reward.begin({"picture": picture}, torch.Generator())
    np.testing.assert_allclose(reward.picture(state[0]), [[1 / 3, 0], [0, 0], [0, 0]], atol=1e-6)


@pytest.mark.parametrize(("frozen", "second"), [(False, (2 + 1) / 6), (True, 2 / 5)])
def test_prior_data_counts_as_so_many_samples(tmp_path, frozen, second):
    np.save(tmp_path / "states.npy", [[1, 1], [0, 1]])
    prior = {"prior": str(tmp_path / "states.npy"), "prior_count": 4, "frozen": frozen}
    rewards, _ = play(smirl_on(density="bernoulli", features=[0], **prior), [[0], [1], [1]])
    assert rewards == pytest.approx([math.log(2 / 5), math.log(second)])


@pytest.mark.parametrize(("states", "message"), [([[1, 1, 1]], "3 values a row.* have 2"), ([[2, 0]], r"\[0, 1\]")])
def test_bad_prior_data_is_refused(tmp_path, states, message):
    np.save(tmp_path / "states.npy", states)
    with pytest.raises(InputError, match=message):
        smirl_on(density="bernoulli", prior=str(tmp_path / "states.npy"))


def test_the_density_starts_anew_with_each_episode():
    trial = trial_of("toys.py:Scripted", "random", {"smirl": {}})
    collector = Collector(module := module_of(trial), make_batch(trial.settings.env, 2), seed=0)
    fragments = [collector.collect(length, True).fragment for length in (4, 8)]
    rewards = np.concatenate([fragment.rewards[:, 0, 0] for fragment in fragments])
    frames = [[t % 2, t > 3, t / 8] for t in range(7)]
    np.testing.assert_allclose(rewards, play(module.rewards.by_name["smirl"], frames, deaths=[3, 6])[0] * 2, rtol=1e-5)


def test_a_passive_density_changes_nothing_that_is_learned(ray_cluster):
    weights = []
    for watcher in ({}, {"smirl": {"weight": 0, "observe": False}}):
        with trained(
            trial_of("CartPole-v1", {"name": "ppo", "train_batch_size": 256}, {"task": {}} | watcher), 768
        ) as run:
            weights.append({name: w for name, w in run.get_weights().items() if not name.startswith("rewards.")})
            assert ("eval/reward/smirl" in measure(run, 2)) == bool(watcher)
    torch.testing.assert_close(*weights)


QUICK = {
    "ppo": ({"name": "ppo", "lr": 3e-3, "train_batch_size": 512, "num_epochs": 4}, 6000),
    "dqn": ({"name": "dqn", "hiddens": [32], "lr": 3e-3, "tau": 0.05, "epsilon": 0.2}, 5000),
    "fhq": ({"name": "fhq", "hiddens": [32], "lr": 3e-3, "horizon": 16, "epsilon": 0.2}, 5000),
}


@pytest.mark.parametrize("algorithm", QUICK)
@pytest.mark.parametrize("task", [{}, {"task": {}}], ids=["alone", "with_task"])
@pytest.mark.parametrize(("density", "scale"), [("bernoulli", None), ("gaussian", None), ("gaussian", 1e4)])
def test_quitting_is_no_escape_from_surprise(ray_cluster, algorithm, task, density, scale):
    env = {"id": "toys.py:Quitting", "kwargs": {"scale": scale, "pay": -0.1}}
    settings, steps = QUICK[algorithm]
    settings = settings | {"normalize_observations": True}
    with trained(trial_of(env, settings, {"smirl": {"density": density}} | task), steps) as run:
        assert measure(run, 50)["eval/quit"] <= 0.1


@pytest.mark.parametrize(
    ("rewards", "last_info", "is_death"),
    [
        ([1, 1, 1], {}, True),
        ([0, 0, -1], {}, True),
        ([0, 0, 1], {}, False),
        ([-1, -1, 0], {}, False),
        ([5, 0, 1], {}, True),
        ([-1, -1, -1], {"is_success": True}, False),
        ([-1, -1, -1], {"episode_metrics": {"success": 1}}, False),
        ([0, 0, 1], {"is_success": False}, True),
        ([0, 0, 1], {"died": True}, True),
    ],
)
def test_a_success_is_not_a_death(rewards, last_info, is_death):
    trial = trial_of({"id": "toys.py:Endings", "kwargs": {"rewards": rewards, "last_info": last_info}}, "random")
    collector = Collector(module_of(trial), make_batch(trial.settings.env, 1), seed=0)
    # The episodes are cut across fragments.
    died = np.concatenate([collector.collect(2, True).fragment.died[:, 0] for _ in range(3)])
    assert died.tolist() == [False, False, is_death] * 2


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
@pytest.mark.parametrize("is_success", [False, True])
def test_only_a_death_is_charged_for_the_rest_of_the_horizon(ray_cluster, algorithm, is_success):
    env = {"id": "toys.py:Endings", "kwargs": {"last_info": {"is_success": is_success}}}
    settings = {"name": algorithm, "gamma": 0.75}
    settings |= {"train_batch_size": 96, "normalize_values": False} if algorithm == "ppo" else {}
    with trained(trial_of(env, settings, {"smirl": {}}), 1) as run:
        [learner] = run.call_learners(lambda learner: learner)
        if algorithm == "ppo":
            steps = (fragment := run.sample(6).fragment).flat()
            raw, paid = steps.rewards[steps.ended], learner.prepare_batch(fragment, steps).returns[steps.ended]
        else:
            windows = learner.replay.sample(100, 1, np.random.default_rng(0))
            windows = windows.select(learner.replay.stored.terminated[windows.last_step])
            raw, paid = learner.replay.stored.rewards[windows.last_step], learner.prepare_batch(windows).reward
    moments = learner.rewards.mixer.moments
    last = (np.ravel(raw) - moments.mean.item()) / moments.std.item()
    np.testing.assert_allclose(np.ravel(paid), last if is_success else last + 3 * np.minimum(last, -1), atol=1e-4)


def test_a_replayed_tetris_death_keeps_its_cost(ray_cluster):
    algorithm = {"name": "dqn", "hiddens": [8]}
    with trained(trial_of("rl_service/Tetris-v0", algorithm, {"smirl": {"density": "bernoulli"}}), 900) as run:
        [learner] = run.call_learners(lambda learner: learner)
        windows = learner.replay.sample(2000, 1, np.random.default_rng(0))
        batch, died = learner.prepare_batch(windows), learner.replay.stored.died[windows.last_step]
    theta = batch.inputs["vector"][died, 41:82].clamp(1e-4, 1 - 1e-4)
    moments = learner.rewards.mixer.moments
    assert died.sum() > 100
    cost = 0.5 * (theta.log() + (1 - theta).log()).sum(1)
    torch.testing.assert_close(batch.reward[died], (cost - moments.mean) / moments.std)
    assert (batch.discount[died] > 0).all() and (batch.next_inputs["vector"][died, :40] == 0).all()


def test_the_vae_bounds_the_age_of_replay(ray_cluster):
    with trained(trial_of("toys.py:Toy", "dqn", {"smirl": {"density": "vae", "max_replay_age": 4000}})) as run:
        assert run.call_learners(lambda learner: learner.replay.size) == [4000]


def test_each_arms_reward_sum_is_described():
    spec = {"env": {"id": "CartPole-v1"}, "algorithm": {"name": "ppo"}, "stop": {"env_steps": 1}}
    [trial] = experiment_of(spec | {"rewards": {"task": None, "smirl": {"weight": 0.5}}}).trials
    assert trial.settings.reward_sum() == "0.5 x standardize(smirl) + task"


def test_a_convolutional_vae_learns_to_tell_pictures_apart(ray_cluster):
    env = {"id": "toys.py:Mixed", "observation_keys": ["picture"]}
    smirl = {"density": "vae", "convolutional": True, "latent_size": 4, "image_size": [12, 10], "lr": 3e-3}
    with trained(
        trial_of(env, {"name": "ppo", "train_batch_size": 256, "minibatch_size": 32}, {"smirl": smirl}), 1000
    ) as run:
        reward = run.env_runner.module.rewards.by_name["smirl"]
        pictures = reward.features({"picture": torch.from_numpy(run.sample(4).fragment.obs["picture"][0])})
    with torch.no_grad():
        error = (reward.vae.decoder(reward.vae.mean(pictures)) - pictures).square().mean()
    assert error < 0.1 * (pictures - 1 / 3).square().mean()
    with pytest.raises(InputError, match="convolutional: needs one image"):
        trial_of("toys.py:Toy", "ppo", {"smirl": smirl})


def test_the_haunted_house_maps_the_latest_evaluation(ray_cluster, tmp_path):
    spec = {"env": {"id": "rl_service/HauntedHouse-v0"}, "algorithm": {"name": "noop"}, "stop": {"env_steps": 2048}}
    visits = train(tmp_path, smoke=False, evaluation={"episodes": 3, "video": False}, **spec).arrays()["visits"][
        "counts"
    ]
    assert visits.sum() == visits[1:3, 1:4].sum() == 3 * 200
