"""Runs one peer on one workload, and prints what it did as JSON: `python -m benchmarks.peers PEER WORKLOAD`."""

import json
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from benchmarks.workloads import WORKLOADS, Workload
from rl_service.launch.session import prepare_environment, ray_session

_TIMED_S = 6.0


class Peer(NamedTuple):
    train: Callable[[], int]
    """Trains a little more, and returns the env steps so far."""
    count_updates: Callable[[], int]
    num_weights: int


def adam_steps(optimizer: Any) -> int:
    return max((int(state["step"]) for state in optimizer.state.values()), default=0)


def count(parameters: Iterable[torch.Tensor]) -> int:
    return sum(parameter.numel() for parameter in parameters)


def baselines_model(library: Any, workload: Workload) -> Any:
    """SBX has Stable-Baselines3's interface."""
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    settings, name = workload.algorithm, workload.algorithm["name"]
    options = {"learning_rate": settings["lr"], "seed": 0, "policy_kwargs": {"net_arch": settings["hiddens"]}}
    if workload.env.startswith("ALE/"):
        import ale_py  # noqa: F401

        envs = make_atari_env(workload.env, workload.num_envs, env_kwargs={"frameskip": 1})
        # The CNN policy brings the dense layer of 512 with it.
        policy, envs, options["policy_kwargs"] = "CnnPolicy", VecFrameStack(envs, workload.frame_stack), {}
    else:
        policy, envs = "MlpPolicy", make_vec_env(workload.env, workload.num_envs)
    if name in ("ppo", "trpo"):
        options |= {
            "n_steps": settings["train_batch_size"] // workload.num_envs,
            "batch_size": settings["minibatch_size"],
        }
        options |= {"n_epochs" if name == "ppo" else "n_critic_updates": settings["num_epochs"]}
        options |= {"cg_max_steps": 10} if name == "trpo" else {}
    else:
        options |= {
            "batch_size": settings["train_batch_size"],
            "buffer_size": settings.get("replay_capacity", 100_000),
            "learning_starts": settings["num_steps_sampled_before_learning_starts"],
            "train_freq": 1,
            "gradient_steps": round(settings["updates_per_env_step"] * workload.num_envs),
        }
    if name == "dqn":
        options |= dict.fromkeys(("exploration_initial_eps", "exploration_final_eps"), settings["epsilon"])
        options |= {"target_update_interval": settings["target_network_update_freq"]}
    if "recurrent" in settings:
        # One cell for the actor and the critic, as in ours.
        cell = {"lstm_hidden_size": settings["recurrent_size"], "shared_lstm": True, "enable_critic_lstm": False}
        options["policy_kwargs"] |= cell
        return library.RecurrentPPO("MlpLstmPolicy", envs, **options)
    return getattr(library, name.upper())(policy, envs, **options)


def baselines_trainer(model: Any, workload: Workload) -> Callable[[], int]:
    steps = workload.algorithm["train_batch_size"] if "num_epochs" in workload.algorithm else 128
    return lambda: model.learn(steps, reset_num_timesteps=False).num_timesteps


def sb3(workload: Workload) -> Peer:
    import sb3_contrib
    import stable_baselines3

    name = workload.algorithm["name"]
    is_contributed = name == "trpo" or "recurrent" in workload.algorithm
    model = baselines_model(sb3_contrib if is_contributed else stable_baselines3, workload)
    optimizer = model.critic.optimizer if name == "sac" else model.policy.optimizer
    trained = [parameter for key, parameter in model.policy.named_parameters() if "target" not in key]
    return Peer(baselines_trainer(model, workload), lambda: adam_steps(optimizer), count(trained))


def sbx(workload: Workload) -> Peer:
    import jax
    import sbx

    model = baselines_model(sbx, workload)
    names = [name for name in ("qf_state", "actor_state", "vf_state") if hasattr(model.policy, name)]
    weights = sum(leaf.size for name in names for leaf in jax.tree.leaves(getattr(model.policy, name).params))
    return Peer(baselines_trainer(model, workload), lambda: int(getattr(model.policy, names[0]).step), weights)


def rejax(workload: Workload) -> Peer:
    """Its env is written in JAX, and is compiled into one program with the learner."""
    import jax
    from rejax import PPO

    settings = workload.algorithm
    ppo = PPO.create(
        env=workload.env,
        num_envs=workload.num_envs,
        num_steps=settings["train_batch_size"] // workload.num_envs,
        num_minibatches=settings["train_batch_size"] // settings["minibatch_size"],
        num_epochs=settings["num_epochs"],
        learning_rate=settings["lr"],
        max_grad_norm=0.5,
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": settings["hiddens"]},
    )
    state, iterate = ppo.init_state(jax.random.PRNGKey(0)), jax.jit(ppo.train_iteration)

    def train() -> int:
        nonlocal state
        state = iterate(state)
        return int(state.global_step)

    weights = sum(leaf.size for leaf in jax.tree.leaves((state.actor_ts.params, state.critic_ts.params)))
    return Peer(train, lambda: int(state.actor_ts.step), weights)


def rllib(workload: Workload) -> Peer:
    from benchmarks.stock_rllib import build

    algorithm = build(workload)
    [learner] = [result.get() for result in algorithm.learner_group.foreach_learner(lambda learner: learner)]
    modules = learner.module.keys()
    optimizers = [optimizer for module in modules for _, optimizer in learner.get_optimizers_for_module(module)]
    weights = count({p for optimizer in optimizers for group in optimizer.param_groups for p in group["params"]})
    return Peer(
        lambda: int(algorithm.train()["env_runners"]["num_env_steps_sampled_lifetime"]),
        lambda: adam_steps(optimizers[0]),
        weights,
    )


def measure(peer: Peer, workload: Workload) -> dict[str, float]:
    learning_starts = workload.algorithm.get("num_steps_sampled_before_learning_starts", 0)
    deadline = None
    # A slow peer is as warm after some seconds of updates as it will ever be.
    while (first_steps := peer.train()) < workload.warm_up_steps and time.monotonic() < (deadline or float("inf")):
        deadline = deadline or (time.monotonic() + _TIMED_S / 2 if first_steps > learning_starts else None)
    first_updates, started = peer.count_updates(), time.perf_counter()
    while (steps := peer.train() - first_steps) < workload.timed_steps and time.perf_counter() - started < _TIMED_S:
        pass
    updates = peer.count_updates() - first_updates
    seconds = time.perf_counter() - started
    return {"steps_per_s": steps / seconds, "updates_per_step": updates / steps, "num_weights": peer.num_weights}


def main(peer: str, workload_name: str) -> None:
    torch.set_num_threads(1)
    workload = WORKLOADS[workload_name]
    if peer == "rllib":
        prepare_environment(embedded=True)
        with ray_session(None, num_cpus=1):
            result = measure(rllib(workload), workload)
    else:
        result = measure({"sb3": sb3, "sbx": sbx, "rejax": rejax}[peer](workload), workload)
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
