"""What the settings of RLlib's old YAML files are called in a spec, and RLlib's defaults where ours differ."""

from collections.abc import Callable
from typing import Any

_NETWORK = {"hiddens": [256, 256], "activation": "tanh"}
DEFAULTS: dict[str, dict[str, Any]] = {
    "ppo": _NETWORK
    | {"lr": 5e-5, "train_batch_size": 4000, "minibatch_size": 128, "num_epochs": 30, "lambda_": 1.0}
    | {"clip_param": 0.3, "vf_loss_coeff": 1.0, "grad_clip": 0, "normalize_observations": False},
    "dqn": _NETWORK
    | {"train_batch_size": 32, "grad_clip": 40, "dueling": True, "replay_capacity": 50_000}
    | {"target_network_update_freq": 500, "tau": 1.0, "epsilon": [[0, 1.0], [10_000, 0.02]]},
    "sac": {"replay_capacity": 1_000_000, "num_steps_sampled_before_learning_starts": 1500},
}
STEPS_BETWEEN_UPDATES = {"dqn": 4, "sac": 1}
"""Of each env, unless `rollout_fragment_length` or `training_intensity` says otherwise."""
LACKING = {
    "ppo": "RLlib's PPO also has a KL penalty and clips the value loss. This one only clips the policy's ratio.",
    "dqn": "RLlib's DQN prioritises its replay by default. This one samples evenly.",
}

_SAME_IN_ALGORITHM = """
    gamma lr train_batch_size minibatch_size num_epochs lambda_ clip_param vf_loss_coeff entropy_coeff grad_clip n_step
    double_q dueling tau target_network_update_freq initial_alpha target_entropy td_error_loss_fn epsilon
    num_steps_sampled_before_learning_starts
"""
_OLD_NAMES = {
    "algorithm.lambda_": "lambda",
    "algorithm.lr": "optimization.critic_learning_rate critic_lr lr_schedule",
    "algorithm.entropy_coeff": "entropy_coeff_schedule",
    "algorithm.train_batch_size": "train_batch_size_per_learner",
    "algorithm.minibatch_size": "sgd_minibatch_size sgd_batchsize mini_batch_size_per_learner",
    "algorithm.num_epochs": "num_sgd_iter",
    "algorithm.hiddens": "model.fcnet_hiddens policy_model.fcnet_hiddens policy_model_config.fcnet_hiddens",
    "algorithm.activation": "model.fcnet_activation policy_model.fcnet_activation policy_model_config.fcnet_activation",
    "algorithm.recurrent": "model.use_lstm",
    "algorithm.recurrent_size": "model.lstm_cell_size",
    "algorithm.max_seq_len": "model.max_seq_len",
    "algorithm.normalize_observations": "observation_filter",
    "algorithm.replay_capacity": "buffer_size replay_buffer_config.capacity",
    "algorithm.num_steps_sampled_before_learning_starts": "learning_starts replay_buffer_config.learning_starts",
    "env.max_episode_steps": "horizon",
    "rewards.task.clip": "clip_rewards",
    "resources.num_env_runners": "num_workers num_rollout_workers num_env_runners",
    "resources.num_envs_per_env_runner": "num_envs_per_worker num_envs_per_env_runner",
    "resources.num_cpus_per_env_runner": "num_cpus_per_worker num_cpus_per_env_runner",
    "resources.num_learners": "num_learner_workers num_learners",
    "resources.num_gpus_per_learner": "num_gpus num_gpus_per_learner_worker num_gpus_per_learner",
    "evaluation.episodes": "evaluation_num_episodes evaluation_duration",
    "evaluation.explore": "evaluation_config.explore",
}
TARGETS = {name: f"algorithm.{name}" for name in _SAME_IN_ALGORITHM.split()}
"""Of two names for one setting, the later wins, as a schedule does over a constant in RLlib."""
TARGETS |= {old: new for new, names in _OLD_NAMES.items() for old in names.split()}

SAME_AS = {
    "optimization.actor_learning_rate": "algorithm.lr",
    "optimization.entropy_learning_rate": "algorithm.lr",
    "actor_lr": "algorithm.lr",
    "alpha_lr": "algorithm.lr",
    **{f"{model}.fcnet_hiddens": "algorithm.hiddens" for model in ("Q_model", "q_model_config")},
    **{f"{model}.fcnet_activation": "algorithm.activation" for model in ("Q_model", "q_model_config")},
}
"""Those that share one of our settings with another, and so are honoured only if they agree with it."""

VALUES: dict[str, Callable[[Any], Any]] = {
    "observation_filter": lambda name: {"NoFilter": False, "MeanStdFilter": True}.get(str(name), name),
    "model.use_lstm": lambda used: "lstm" if used else None,
    "clip_rewards": lambda bound: 1 if bound is True else bound or None,
    "target_entropy": lambda entropy: None if entropy == "auto" else entropy,
    "grad_clip": lambda norm: norm or 0,
}
"""None stands for our default."""
