"""RLlib's own algorithms, set up to do a workload's work."""

from typing import Any

import gymnasium as gym
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.examples.learners.classes import intrinsic_curiosity_learners as curiosity
from ray.rllib.examples.rl_modules.classes.intrinsic_curiosity_model_rlm import IntrinsicCuriosityModel

from benchmarks.workloads import Workload


def build(workload: Workload) -> Any:
    config = _ppo(workload) if workload.algorithm["name"] == "ppo" else _with_replay(workload)
    config.environment(workload.env).env_runners(num_env_runners=0, num_envs_per_env_runner=workload.num_envs)
    return config.build_algo()


def _ppo(workload: Workload) -> Any:
    settings = workload.algorithm
    model = {"fcnet_hiddens": settings["hiddens"], "vf_share_layers": False}
    model["free_log_std"] = isinstance(gym.make(workload.env).action_space, gym.spaces.Box)
    if "recurrent" in settings:
        model = {"use_lstm": True, "lstm_cell_size": settings["recurrent_size"], "max_seq_len": settings["max_seq_len"]}
        # Its cell needs a layer before it, which is kept as narrow as our cell's input.
        model |= {"fcnet_hiddens": [6], "head_fcnet_hiddens": settings["hiddens"], "vf_share_layers": True}
    config = PPOConfig().training(
        lr=settings["lr"],
        train_batch_size_per_learner=settings["train_batch_size"],
        minibatch_size=settings["minibatch_size"],
        num_epochs=settings["num_epochs"],
        use_kl_loss=False,
    )
    if "icm" not in workload.rewards:
        return config.rl_module(model_config=model)
    icm = workload.rewards["icm"]
    sizes = {f"{net}_net_hiddens": icm["hiddens"] for net in ("feature", "inverse", "forward")}
    specs = {
        DEFAULT_MODULE_ID: RLModuleSpec(model_config=model),
        curiosity.ICM_MODULE_ID: RLModuleSpec(
            IntrinsicCuriosityModel, learner_only=True, model_config=sizes | {"feature_dim": icm["feature_size"]}
        ),
    }
    config.learners(
        learner_class=curiosity.PPOTorchLearnerWithCuriosity,
        learner_config_dict={"intrinsic_reward_coeff": 0.01, "forward_loss_weight": 0.2},
    )
    return config.rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs))


def _with_replay(workload: Workload) -> Any:
    settings, (first, second) = workload.algorithm, workload.algorithm["hiddens"]
    if settings["name"] == "dqn":
        config = DQNConfig().training(lr=settings["lr"], double_q=False, dueling=False, epsilon=settings["epsilon"])
    else:
        config = SACConfig()
    config.training(
        train_batch_size_per_learner=settings["train_batch_size"],
        training_intensity=settings["train_batch_size"] * settings["updates_per_env_step"],
        num_steps_sampled_before_learning_starts=settings["num_steps_sampled_before_learning_starts"],
        replay_buffer_config={"type": "EpisodeReplayBuffer", "capacity": 100_000},
    )
    config.env_runners(rollout_fragment_length=1).reporting(
        min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=64
    )
    return config.rl_module(model_config={"fcnet_hiddens": [first], "head_fcnet_hiddens": [second]})
