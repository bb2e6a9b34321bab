"""The rows of the race. Peers read the same settings, so networks, batches and updates per step are equal."""

from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Workload:
    env: str
    algorithm: dict[str, Any]
    num_envs: int
    warm_up_steps: int
    """Not timed. They cover the first updates, the creation of MLflow's database, and a peer's compilation."""
    timed_steps: int
    """For us. Each slower peer times a share of them."""
    peers: tuple[str, ...] = ("sb3", "sbx", "rllib")
    frame_stack: int = 1
    rewards: dict[str, Any] = field(default_factory=lambda: {"task": {}})
    our_variants: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Further entries of ours, each with its changes to the algorithm."""
    num_gpus: int = 0
    num_cores: int = 1
    """With two, we sample on one while we learn on the other."""
    env_options: dict[str, Any] = field(default_factory=dict)

    def spec(self, **changes: Any) -> dict[str, Any]:
        resources = {"num_envs_per_env_runner": self.num_envs, "num_gpus_per_learner": self.num_gpus}
        if self.num_cores > 1:
            resources |= {"num_env_runners": 1, "sample_while_learning": True}
        return {
            "env": {"id": self.env, "frame_stack": self.frame_stack} | self.env_options,
            "algorithm": self.algorithm | changes,
            "rewards": self.rewards,
            "resources": resources,
            "evaluation": {"episodes": 1, "interval": 10**9, "video": False},
            "stop": {"env_steps": self.warm_up_steps + self.timed_steps},
        }


_PPO = {
    "name": "ppo",
    "hiddens": [64, 64],
    "train_batch_size": 2048,
    "minibatch_size": 256,
    "num_epochs": 4,
    "lr": 3e-4,
    "normalize_observations": False,
}
_Q = {"train_batch_size": 32, "lr": 1e-4, "epsilon": 0.1, "num_steps_sampled_before_learning_starts": 512}
_DQN = _Q | {"name": "dqn", "double_q": False, "tau": 1, "target_network_update_freq": 1000}
_LANDER = {"hiddens": [256, 256], "updates_per_env_step": 1}
# Where the default may be bfloat16.
_FLOAT32 = {"float32": {"precision": "float32"}}

WORKLOADS = {
    "dqn_lunarlander": Workload("LunarLander-v3", _DQN | _LANDER, 8, 15_360, 15_360),
    "fhq_lunarlander": Workload("LunarLander-v3", _Q | _LANDER | {"name": "fhq", "horizon": 64}, 8, 10_240, 10_240, ()),
    "ppo_cartpole": Workload("CartPole-v1", _PPO, 8, 327_680, 327_680),
    "ppo_cartpole_envpool": Workload(
        "CartPole-v1", _PPO, 8, 327_680, 327_680, peers=("rejax",), env_options={"backend": "envpool"}
    ),
    "ppo_cheetah": Workload("HalfCheetah-v5", _PPO, 8, 122_880, 122_880, ("sb3", "sbx", "rllib", "sample_factory")),
    "ppo_doom": Workload(
        "rl_service/MyWayHome-v0",
        _PPO | {"hiddens": [], "num_epochs": 1},
        8,
        8192,
        16_384,
        peers=("sample_factory",),
        env_options={"kwargs": {"size": 84}},
        our_variants=_FLOAT32,
    ),
    "sac_cheetah": Workload(
        "HalfCheetah-v5",
        {"name": "sac", "hiddens": [256, 256], "train_batch_size": 256, "updates_per_env_step": 1, "lr": 3e-4}
        | {"num_steps_sampled_before_learning_starts": 512},
        1,
        1664,
        1280,
        our_variants={"bfloat16": {"precision": "bfloat16"}},
    ),
    "dqn_atari": Workload(
        "ALE/Pong-v5",
        _DQN | {"hiddens": [512], "updates_per_env_step": 0.25, "replay_capacity": 10_000},
        8,
        2048,
        2048,
        peers=("sb3",),
        frame_stack=4,
        our_variants=_FLOAT32,
    ),
    "trpo_cheetah": Workload("HalfCheetah-v5", _PPO | {"name": "trpo", "lr": 1e-3}, 8, 81_920, 81_920, ("sb3",)),
    "ppo_lstm_cartpole": Workload(
        "CartPole-v1",
        _PPO | {"recurrent": "lstm", "recurrent_size": 128, "max_seq_len": 32},
        64,
        81_920,
        81_920,
        peers=("sb3", "rllib"),
    ),
    "ppo_icm_cartpole": Workload(
        "CartPole-v1",
        _PPO,
        8,
        49_152,
        49_152,
        peers=("rllib",),
        rewards={"task": {}, "icm": {"feature_size": 288, "hiddens": [256], "normalize": "none", "octaves": 0}},
    ),
}
WORKLOADS |= {
    f"{name}_two_cores": replace(WORKLOADS[name], num_cores=2, peers=("sample_factory",))
    for name in ("ppo_cheetah", "ppo_doom")
}
# RLeXplore's sizes. Its models see each step once, where ours would see it in each of the four epochs.
_BONUS = {"feature_size": 128, "hiddens": [256], "batch_share": 0.25}
WORKLOADS |= {
    f"ppo_{name}_acrobot": Workload(
        "Acrobot-v1", _PPO, 8, 81_920, 81_920, peers=("rlexplore",), rewards={"task": {}, name: _BONUS | more}
    )
    for name, more in {"icm": {"octaves": 0}, "rnd": {"octaves": 0}, "e3b": {"averaged": False}}.items()
}
_ON_A_GPU: dict[str, Any] = {"num_gpus": 1, "peers": ("sb3",), "our_variants": {}}
WORKLOADS |= {
    f"{name}_gpu": replace(WORKLOADS[name], warm_up_steps=10_240, timed_steps=20_480, **_ON_A_GPU)
    for name in ("sac_cheetah", "dqn_atari")
}
