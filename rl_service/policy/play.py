"""Plays a trained run on fresh episodes."""

from contextlib import closing
from pathlib import Path

import torch

from rl_service import plugins
from rl_service.envs.generators import Generators
from rl_service.envs.make import probe_spaces
from rl_service.envs.settings import MAX_EPISODE_STEPS, EnvSettings
from rl_service.policy.load import TrainedRun
from rl_service.rewards.states import write_states
from rl_service.rollout.evaluation import Evaluation, evaluate, make_evaluation_envs
from rl_service.spec.model import TrialSettings


def evaluation_env(settings: TrialSettings) -> EnvSettings:
    """A held-out env gets its time limit spelt out, since the policy's spaces know only the training env's."""
    if not (env := settings.evaluation.env):
        return settings.env
    return env.model_copy(update={"max_episode_steps": probe_spaces(env).max_episode_steps or MAX_EPISODE_STEPS})


def play(run: TrainedRun, episodes: int, seed: int, explore: bool, keep_trajectories: bool = False) -> Evaluation:
    plugins.activate(run.trial.files)
    env = evaluation_env(run.trial.settings)
    # For an env that draws from the global generators as it is built.
    with Generators(seed), closing(make_evaluation_envs(env, run.module, episodes)) as envs:
        return evaluate(run.module, envs, episodes, seed, explore, run.env_steps, keep_trajectories)


def save_states(file: Path, run: TrainedRun, evaluation: Evaluation) -> None:
    """Every observation of each episode in turn, from its first to its last, without frame stacking."""
    states = {}
    for name, part in run.module.spaces.parts.items():
        episodes = [torch.cat([e.obs[name][:1], e.next_obs[name]]) for e in evaluation.trajectories]
        states[name] = torch.cat([x[:, -1] if part.frames > 1 else x for x in episodes]).numpy()
    write_states(file, states)
