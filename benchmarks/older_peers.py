"""Like `benchmarks.peers`, for the peers that run in `.venv-peers`. That has Python 3.11, and nothing of ours."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import cv2
import gymnasium as gym
import numpy as np
import torch

from benchmarks.workloads import WORKLOADS, Workload

_ITERATIONS = 9


class Marks:
    """These peers train in one call, so they are timed by the ends of their iterations."""

    def __init__(self) -> None:
        self.marks: list[tuple[float, int]] = []

    def note(self, env_steps: int) -> None:
        self.marks.append((time.perf_counter(), env_steps))

    def steps_per_s(self) -> float:
        """Without the first third."""
        (started, first), (ended, last) = self.marks[len(self.marks) // 3], self.marks[-1]
        return (last - first) / (ended - started)


class MyWayHome(gym.Env):
    """The engine's settings and the frames of rl_service/MyWayHome-v0."""

    def __init__(self, size: int) -> None:
        import vizdoom

        self.size, self.game = size, vizdoom.DoomGame()
        self.observation_space = gym.spaces.Box(0, 255, (1, size, size), np.uint8)
        self.action_space = gym.spaces.Discrete(4)
        self.game.load_config(f"{vizdoom.scenarios_path}/my_way_home.cfg")
        self.game.set_window_visible(False)
        self.game.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)
        self.game.set_screen_format(vizdoom.ScreenFormat.GRAY8)
        self.game.set_available_buttons([vizdoom.MOVE_FORWARD, vizdoom.TURN_LEFT, vizdoom.TURN_RIGHT])
        self.game.set_available_game_variables([])

    def reset(self, **_: Any) -> tuple[np.ndarray, dict]:
        if not self.game.is_running():
            self.game.init()
        self.game.new_episode()
        return self._frame(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward = self.game.make_action([float(action == button) for button in (1, 2, 3)], 4)
        return self._frame(), reward, self.game.is_episode_finished(), False, {}

    def _frame(self) -> np.ndarray:
        if state := self.game.get_state():
            self.frame = cv2.resize(state.screen_buffer, (self.size, self.size), interpolation=cv2.INTER_AREA)[None]
        return self.frame

    def close(self) -> None:
        self.game.close()


def make_env(name: str, *_: Any, **__: Any) -> gym.Env:
    workload = WORKLOADS[name]
    if "MyWayHome" in workload.env:
        return MyWayHome(workload.env_options["kwargs"]["size"])
    # This Gymnasium has no v5. The cheetah's physics and observations are the same in both.
    return gym.make(workload.env.replace("-v5", "-v4"))


def sample_factory(name: str, workload: Workload) -> dict[str, float]:
    from sample_factory.algo.utils.misc import LEARNER_ENV_STEPS
    from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
    from sample_factory.envs.env_utils import register_env
    from sample_factory.train import make_runner

    settings, sees_pixels, is_parallel = workload.algorithm, "MyWayHome" in workload.env, workload.num_cores > 1
    register_env(name, make_env)
    arguments = [f"--env={name}", "--experiment=race", "--device=cpu"]
    parser, _ = parse_sf_args(arguments)
    parser.set_defaults(
        serial_mode=not is_parallel,
        async_rl=is_parallel,
        num_workers=1,
        num_envs_per_worker=workload.num_envs,
        worker_num_splits=1,
        rollout=settings["train_batch_size"] // workload.num_envs,
        batch_size=settings["minibatch_size"],
        num_batches_per_epoch=settings["train_batch_size"] // settings["minibatch_size"],
        num_epochs=settings["num_epochs"],
        learning_rate=settings["lr"],
        encoder_mlp_layers=settings["hiddens"],
        encoder_conv_architecture="convnet_atari",
        encoder_conv_mlp_layers=settings["hiddens"],
        actor_critic_share_weights=sees_pixels,
        nonlinearity="relu" if sees_pixels else "tanh",
        obs_scale=255.0 if sees_pixels else 1.0,
        use_rnn=False,
        recurrence=1,
        adaptive_stddev=False,
        normalize_input=False,
        normalize_returns=True,
        exploration_loss_coeff=0.0,
        decorrelate_envs_on_one_worker=False,
        decorrelate_experience_max_seconds=0,
        train_for_env_steps=_ITERATIONS * settings["train_batch_size"],
    )
    _, runner = make_runner(parse_full_cfg(parser, arguments))
    marks = Marks()
    runner.policy_msg_handlers[LEARNER_ENV_STEPS].append(lambda _, message, __: marks.note(message[LEARNER_ENV_STEPS]))
    runner.init()
    runner.run()
    saved = torch.load(max(Path("train_dir/race/checkpoint_p0").glob("checkpoint_*")), weights_only=False)
    return {
        "steps_per_s": marks.steps_per_s(),
        "updates_per_step": saved["train_step"] / saved["env_steps"],
        "num_weights": sum(x.numel() for x in saved["model"].values()),
    }


def rlexplore(name: str, workload: Workload) -> dict[str, float]:
    from rllte.agent import PPO
    from rllte.env.utils import make_rllte_env
    from rllte.xplore import reward

    settings, [(kind, sizes)] = workload.algorithm, [pair for pair in workload.rewards.items() if pair[0] != "task"]
    envs = make_rllte_env(workload.env, workload.num_envs, asynchronous=False)
    agent = PPO(
        envs,
        num_steps=settings["train_batch_size"] // workload.num_envs,
        batch_size=settings["minibatch_size"],
        n_epochs=settings["num_epochs"],
        hidden_dim=settings["hiddens"][0],
        lr=settings["lr"],
        clip_range_vf=None,
    )
    bonus = getattr(reward, kind.upper())(envs, latent_dim=sizes["feature_size"], obs_norm_type="rms")
    agent.set(reward=bonus)
    marks, update = Marks(), agent.update
    agent.update = lambda: (update(), marks.note(agent.global_step))
    steps = _ITERATIONS * settings["train_batch_size"]
    agent.train(steps)
    networks = [agent.policy, *(part for part in vars(bonus).values() if isinstance(part, torch.nn.Module))]
    return {
        "steps_per_s": marks.steps_per_s(),
        "updates_per_step": max(int(state["step"]) for state in agent.policy.optimizers["opt"].state.values()) / steps,
        "num_weights": sum(p.numel() for network in networks for p in network.parameters() if p.requires_grad),
    }


def main(peer: str, name: str) -> None:
    torch.set_num_threads(1)
    print(json.dumps({"sample_factory": sample_factory, "rlexplore": rlexplore}[peer](name, WORKLOADS[name])))


if __name__ == "__main__":
    main(*sys.argv[1:])
