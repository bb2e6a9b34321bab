"""Our rewards under RLlib's own algorithms."""

import numpy as np
import pytest
import torch
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from rl_service.errors import InputError
from rl_service.stock import add_rewards
from rl_service.stock.learner_connector import PayRewards
from rl_service.stock.runner_connector import INFO_KEY
from tests import toys
from tests.helpers import trained, trial_of

pytestmark = pytest.mark.usefixtures("ray_cluster")


@pytest.fixture(autouse=True)
def no_logs_in_home(monkeypatch, tmp_path):
    monkeypatch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", str(tmp_path))


def small(config, env):
    config = config.environment(env).env_runners(num_env_runners=0, num_envs_per_env_runner=4)
    config = config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=200)
    config = config.rl_module(model_config={"fcnet_hiddens": [16], "head_fcnet_hiddens": [16]})
    if isinstance(config, PPOConfig):
        return config.training(lr=1e-2, gamma=0.5, train_batch_size_per_learner=200, minibatch_size=100, num_epochs=4)
    if isinstance(config, APPOConfig):
        return config.training(train_batch_size_per_learner=200)
    config = config.training(gamma=0.5, train_batch_size_per_learner=32, num_steps_sampled_before_learning_starts=100)
    return config.training(lr=1e-2) if isinstance(config, DQNConfig) else config


@pytest.mark.parametrize("density", ["bernoulli", "gaussian"])
def test_smirl_is_the_same_on_local_remote_and_stock_runners(density):
    rewards, ours = {"smirl": {"density": density}}, []
    for num_env_runners in (0, 1):
        with trained(trial_of("toys.py:Scripted", "ppo", rewards, num_env_runners=num_env_runners)) as run:
            ours.append(run.sample(12).fragment)
    np.testing.assert_array_equal(ours[0].rewards, ours[1].rewards)

    runner = SingleAgentEnvRunner(config=add_rewards(small(PPOConfig(), toys.Scripted), rewards))
    # Sampling is cut in mid-episode, and then goes on past a reset.
    chunks = [chunk for steps in (16, 32) for chunk in runner.sample(num_timesteps=steps)]
    for chunk in chunks:
        steps = slice(chunk.t_started, chunk.t)
        stock = [info[INFO_KEY].rewards for info in chunk.get_infos()[1:]]
        np.testing.assert_allclose(stock, ours[0].rewards[steps, 0], rtol=1e-6)
        seen = np.concatenate([part[steps, 0] for part in ours[0].obs.values()], 1)
        np.testing.assert_allclose(chunk.get_observations()[:-1], seen, rtol=1e-6)
    assert sum(map(len, chunks)) == 48


def test_stock_rllib_pays_what_our_learner_does_scale_and_death_included():
    rewards = {"smirl": {}, "task": {"normalize": "scale"}, "tests.toys:ReadsInfo": {"weight": 0.1}}
    algorithm = {"name": "ppo", "gamma": 0.5, "train_batch_size": 18}
    with trained(trial_of("toys.py:Scripted", algorithm, rewards, num_envs_per_env_runner=1)) as run:
        steps, ours = (fragment := run.sample(18).fragment).flat(), run.env_runner.module.rewards
    ours.mixer.update(fragment.rewards)
    expected = ours.mixer.pay(steps.rewards, steps.terminated & steps.died, discount_left=1).sum(1)
    assert not expected.allclose(ours.mixer(steps.rewards).sum(1))

    config = add_rewards(small(PPOConfig(), toys.Scripted), rewards).env_runners(num_envs_per_env_runner=1)
    runner = SingleAgentEnvRunner(config=config)
    episodes = runner.sample(num_timesteps=18)
    batch = PayRewards(0.5, uses_replay=False)(rl_module={"default_policy": runner.module}, batch={}, episodes=episodes)
    paid = np.concatenate([piece for pieces in batch["rewards"].values() for piece in pieces])
    np.testing.assert_allclose(paid, expected, rtol=1e-4)


@pytest.mark.parametrize(("config_class", "num_env_runners"), [(PPOConfig, 1), (DQNConfig, 0)])
def test_a_bonus_changes_the_policy_but_not_the_reported_return(config_class, num_env_runners):
    config = small(config_class(), toys.Buttons).env_runners(num_env_runners=num_env_runners)
    config = add_rewards(config, {"task": {}, "tests.toys:PaysForTwo": {}})
    algorithm = config.build_algo()
    try:
        returns = [algorithm.train()["env_runners"]["episode_return_mean"] for _ in range(5)]
        outputs = algorithm.get_module().forward_inference({"obs": torch.rand(50, 2)})
    finally:
        algorithm.stop()
    assert returns == [0] * 5
    assert ((outputs["actions"] if "actions" in outputs else outputs["action_dist_inputs"].argmax(1)) == 2).all()


@pytest.mark.parametrize("config_class", [PPOConfig, APPOConfig, DQNConfig, SACConfig])
def test_reward_models_are_trained_and_reach_the_runner(config_class):
    rewards = {"smirl": {}, "icm": {"feature_size": 8}, "rnd": {}, "diayn": {"num_skills": 3}}
    rewards |= {"count": {}} if config_class in (PPOConfig, APPOConfig) else {}
    algorithm = add_rewards(
        small(config_class(), "Pendulum-v1" if config_class is SACConfig else "CartPole-v1"), rewards
    ).build_algo()
    try:
        before = {name: weight.clone() for name, weight in algorithm.get_module().rewards.named_parameters()}
        for _ in range(30):
            result = algorithm.train()
            now = algorithm.get_module().rewards.named_parameters()
            if changed := {name.split(".")[1] for name, weight in now if not weight.equal(before[name])}:
                break
    finally:
        algorithm.stop()
    assert changed == {"reward_icm", "reward_rnd", "reward_diayn"}
    assert result["env_runners"]["reward"].keys() == rewards.keys()


@pytest.mark.parametrize(
    ("config", "reward", "message"),
    [
        (DQNConfig().training(n_step=3).environment("CartPole-v1"), "icm", "n_step must be 1"),
        (DQNConfig().environment("CartPole-v1"), "count", "each step once"),
        (PPOConfig().environment("CartPole-v1").learners(num_learners=2), "icm", "drift apart"),
        (IMPALAConfig().environment("CartPole-v1"), "icm", "not IMPALAConfig"),
        (PPOConfig(), "icm", "set the env first"),
        (PPOConfig().environment("CartPole-v1"), "imc", "unknown reward"),
    ],
)
def test_what_would_be_silently_wrong_is_refused(config, reward, message):
    with pytest.raises(InputError, match=message):
        add_rewards(config, {reward: {}})


def test_reaching_a_known_goal_is_no_death():
    config = add_rewards(small(PPOConfig(), "MountainCar-v0"), {"task": {}, "count": {}})
    runner = SingleAgentEnvRunner(config=config.env_runners(num_envs_per_env_runner=1))
    runner.sample(num_timesteps=1)
    runner.env.unwrapped.envs[0].unwrapped.state = (0.49, 0.07)
    [episode] = runner.sample(num_timesteps=1)
    assert episode.is_terminated and not episode.get_infos(-1)[INFO_KEY].died
