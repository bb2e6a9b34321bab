"""`algorithm_config`, used as one would use PPOConfig."""

import time

import numpy as np
import pytest
import ray
import torch
from ray import tune
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter
from ray.rllib.connectors.env_to_module.frame_stacking import FrameStackingEnvToModule

import rl_service
from rl_service.errors import InputError
from tests.helpers import write_spec
from tests.test_algorithms import QUICK

pytestmark = pytest.mark.usefixtures("ray_cluster")

STEPS = "num_env_steps_sampled_lifetime"


@pytest.fixture
def config_of(tmp_path):
    def make(env="toys.py:Forever", algorithm=QUICK["ppo"], **sections):
        spec = {"env": {"id": env}, "algorithm": algorithm, "stop": {"env_steps": 1}} | sections
        return rl_service.algorithm_config(write_spec(tmp_path, spec))

    return make


@pytest.fixture
def build():
    built = []
    yield lambda config: built.append(config.build_algo()) or built[-1]
    for algorithm in built:
        algorithm.stop()


def test_the_variant_and_the_seed_are_chosen(tmp_path):
    spec = {"env": {"id": "CartPole-v1"}, "algorithm": {"name": "ppo"}, "stop": {"env_steps": 1}, "seeds": [4]}
    file = write_spec(tmp_path, spec | {"variants": {"a": {}, "b": {"algorithm": {"name": "dqn"}}}})
    first, other = rl_service.algorithm_config(file), rl_service.algorithm_config(file, variant="b", seed=9)
    assert (first.name, first.trial_seed, other.name, other.trial_seed) == ("ppo", 4, "dqn", 9)


def test_results_have_rllibs_keys_and_the_envs_own_return(config_of, build):
    config = config_of(rewards={"task": {}, "count": {"weight": 100}}).reporting(min_sample_timesteps_per_iteration=600)
    algorithm = build(config.evaluation(evaluation_interval=2, evaluation_duration=7))
    first, second = algorithm.train(), algorithm.train()
    assert (first[STEPS], second[STEPS], second["env_runners"]["num_env_steps_sampled"]) == (768, 1536, 768)
    assert first["env_runners"]["episode_return_mean"] == first["episode/task_return"] == 5
    assert "evaluation" not in first and second["evaluation"]["env_runners"]["num_episodes"] == 7
    assert algorithm.evaluate()["env_runners"]["episode_len_mean"] == 5


@pytest.mark.parametrize("algorithm", [QUICK["ppo"], QUICK["dqn"] | {"recurrent": "gru"}, {"name": "q_learning"}])
def test_a_checkpoint_restores_everything(config_of, build, tmp_path, algorithm):
    original = build(config_of("FrozenLake-v1", algorithm))
    steps = [original.train()[STEPS] for _ in range(2)]
    restored = Algorithm.from_checkpoint(original.save(str(tmp_path / "saved")).checkpoint)
    np.testing.assert_equal(str(restored.get_state()), str(original.get_state()))
    result = restored.train()
    restored.stop()
    assert (result["training_iteration"], result[STEPS]) == (3, 3 * steps[0])


@pytest.mark.parametrize(("name", "setting"), [("ppo", "initial_log_std"), ("sac", "target_entropy")])
def test_a_setting_of_minus_one_is_not_taken_for_a_deprecated_one(config_of, build, tmp_path, name, setting):
    original = build(config_of("Pendulum-v1", QUICK[name] | {setting: -1}))
    restored = Algorithm.from_checkpoint(original.save(str(tmp_path / "saved")).checkpoint)
    restored.stop()
    assert getattr(original.config.settings, setting) == getattr(restored.config.settings, setting) == -1


def test_builder_methods_change_what_runs(config_of, build):
    config = config_of("toys.py:Quitting").training(lr=0, hiddens=[7], train_batch_size_per_learner=90, grad_clip=None)
    config.env_runners(num_envs_per_env_runner=3).environment(env_config={"pay": 2.0}, max_episode_steps=1)
    algorithm = build(config.training(rewards={"task": {}, "count": {}}))
    before = [weight.clone() for weight in algorithm.get_module().parameters()]
    result = algorithm.train()
    assert (result[STEPS], result["episode/task_return"], algorithm.env_runner.collector.envs.num_envs) == (90, 2, 3)
    assert "reward/count" in result and before[0].shape == (7, 4)
    assert all(map(torch.equal, before, algorithm.get_module().parameters(), strict=True))


def test_the_seed_is_rllibs_seed(config_of, build):
    weights = [build(config_of().debugging(seed=seed)).get_weights()["actor.layers.0.weight"] for seed in (1, 1, 2)]
    assert weights[0].equal(weights[1]) and not weights[0].equal(weights[2])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.environment(clip_rewards=True), "clip_rewards would have no effect on ppo"),
        (lambda c: c.env_runners(batch_mode="complete_episodes"), "batch_mode"),
        (lambda c: c.env_runners(rollout_fragment_length=200), "rollout_fragment_length"),
        (lambda c: c.env_runners(module_to_env_connector=print), "module_to_env_connector"),
        (lambda c: c.learners(learner_connector=print), "learner_connector"),
        (lambda c: c.rl_module(model_config={"fcnet_hiddens": [8]}), "model_config.*hiddens"),
        (lambda c: c.training(kl_coeff=0.1), "no setting 'kl_coeff'"),
        (lambda c: c.training(gamma=2), "gamma: should be less than or equal to 1"),
        (lambda c: c.update_from_dict({"gamam": 0.5}), "'gamam'. Did you mean 'gamma'"),
        (lambda c: c.evaluation(evaluation_config={"lr": 1}), "lr has no effect"),
        (lambda c: c.evaluation(evaluation_duration_unit="timesteps"), "evaluation_duration_unit"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused_by_name(config_of, change, message):
    with pytest.raises(InputError, match=message):
        change(config_of()).build_algo()


class Counts(RLlibCallback):
    def on_algorithm_init(self, *, algorithm, **kwargs):
        self.weights = algorithm.get_module().critic.tensors[0].clone()

    def on_episode_start(self, *, episode, **kwargs):
        episode.custom_data["steps"] = 0

    def on_episode_step(self, *, episode, metrics_logger, **kwargs):
        episode.custom_data["steps"] += 1
        metrics_logger.log_value("steps_seen", 1, reduce="sum")

    def on_episode_end(self, *, episode, metrics_logger, **kwargs):
        metrics_logger.log_value("whole", episode.custom_data["steps"] == episode.get_return() == 5, reduce="sum")

    def on_train_result(self, *, algorithm, result, **kwargs):
        result["moved"] = not self.weights.equal(algorithm.get_module().critic.tensors[0])


def test_callbacks_see_every_step_and_episode(config_of, build):
    evaluations = []
    config = config_of().callbacks(Counts, on_evaluate_end=lambda evaluation_metrics, **_: evaluations.append(1))
    algorithm = build(config)
    evaluated, result = algorithm.evaluate()["env_runners"], algorithm.train()
    assert (result["env_runners"]["steps_seen"], result["env_runners"]["whole"], result["moved"]) == (256, 48, True)
    assert evaluated["whole"] == 10 and evaluations == [1]


def test_stock_connectors_shape_what_the_policy_learns_from(config_of, build):
    config = config_of("toys.py:Recall", QUICK["ppo"] | {"gamma": 0.9}, evaluation={"episodes": 50})
    # RLlib stacks only pictures of one channel.
    config.environment(wrappers=[{"id": "ReshapeObservation", "kwargs": {"shape": (2, 1, 1)}}])
    config.env_runners(env_to_module_connector=lambda env, spaces, device: FrameStackingEnvToModule(num_frames=12))
    algorithm = build(config)
    for _ in range(16):
        algorithm.train()
    assert algorithm.evaluate()["eval/right"] > 0.95


@pytest.mark.parametrize("num_env_runners", [0, 1])
def test_a_connectors_state_is_merged_and_saved(config_of, build, num_env_runners):
    config = config_of("toys.py:Counting").env_runners(
        num_env_runners=num_env_runners, env_to_module_connector=lambda *_: [FlattenObservations(), MeanStdFilter()]
    )
    original = build(config.callbacks(Counts).training(normalize_observations=False))
    assert original.train()["env_runners"]["steps_seen"] == 256
    restored = build(config.env_runners(num_env_runners=0))
    restored.set_state(original.get_state())
    # Raw episode numbers are about a million, and a filter that had seen only these few would fit them exactly.
    first = restored.sample(1).fragment.obs["obs"][0]
    assert np.abs(first).max() < 3 and (first[:, 1] < -0.5).all()


def test_a_killed_runner_is_replaced(config_of, build):
    restarts = []
    config = config_of().env_runners(num_env_runners=1)
    algorithm = build(config.callbacks(on_env_runners_recreated=lambda **_: restarts.append(1)))
    algorithm.train()
    [handle] = algorithm.env_runner_group.foreach_env_runner(
        lambda _: ray.get_runtime_context().current_actor, local_env_runner=False
    )
    ray.kill(handle, no_restart=False)
    assert algorithm.train()[STEPS] == 512 and restarts == [1]


def test_a_runner_that_is_killed_while_it_samples_ahead_is_asked_again(config_of, build):
    algorithm = build(config_of().env_runners(num_env_runners=1))
    group = algorithm.env_runner_group
    [handle] = group.foreach_env_runner(lambda _: ray.get_runtime_context().current_actor, local_env_runner=False)
    # This keeps it from answering first.
    handle.apply.remote(lambda _: time.sleep(60))
    rollout, _ = algorithm.sampler.sample_during(lambda: ray.kill(handle, no_restart=False), 16, 0)
    assert len(rollout.fragment.ended) == 16 and group.num_remote_worker_restarts() == 1


def test_tuner_searches_over_a_setting(config_of, tmp_path):
    config = config_of().callbacks(Counts).training(lr=tune.grid_search([0, 1e-2]))
    options = tune.RunConfig(stop={"training_iteration": 1}, storage_path=str(tmp_path / "tune"), verbose=0)
    results = tune.Tuner(config.algo_class, param_space=config, run_config=options).fit()
    assert {result.config["lr"]: result.metrics["moved"] for result in results} == {0: False, 1e-2: True}
