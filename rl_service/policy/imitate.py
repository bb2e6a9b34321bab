"""Finds the DIAYN skill that is most like an expert, from the expert's states alone."""

from contextlib import closing
from pathlib import Path

import pandas as pd
import torch

from rl_service.core.columns import split_rows
from rl_service.envs.generators import Generators
from rl_service.envs.spaces import Part
from rl_service.errors import InputError
from rl_service.networks.inputs import Tensors
from rl_service.policy.load import TrainedRun
from rl_service.rewards.diayn import DIAYN
from rl_service.rewards.states import read_states
from rl_service.rollout.diagnostics import play_states
from rl_service.rollout.evaluation import make_evaluation_envs

_ROWS_AT_ONCE = 1024


@torch.no_grad()
def rank_skills(run: TrainedRun, states_file: Path, seed: int) -> pd.DataFrame:
    """Best first, by the sum over the expert's states of log q(z | s)."""
    module, rewards = run.module, run.module.rewards
    if not isinstance(diayn := rewards.by_name.get("diayn"), DIAYN):
        raise InputError(
            f"{run.trial.name} has no skills to imitate with. Its rewards are: {', '.join(rewards.by_name)}."
        )
    parts = rewards.spaces.parts
    expert = diayn.view(_stack_frames(read_states(states_file, parts), parts))
    scores = sum(diayn.log_posterior(some).double().sum(0) for some in split_rows(expert, _ROWS_AT_ONCE))

    skills = torch.eye(diayn.settings.num_skills)
    with Generators(seed), closing(make_evaluation_envs(run.trial.settings.env, module, len(skills))) as envs:
        episodes = play_states(
            module, envs, "diayn", skills, seed, run.trial.settings.evaluation.explore, run.env_steps
        )
    wanted = diayn.flatten(expert)
    columns = {
        "log_probability": scores,
        "distance": [_distance(diayn.flatten(episode.obs), wanted) for episode in episodes],
        "task_return": [episode.task_reward.sum().item() for episode in episodes],
    }
    return pd.DataFrame(columns).rename_axis("skill").sort_values("log_probability", ascending=False)


def _distance(path: torch.Tensor, other: torch.Tensor) -> float:
    """The mean Euclidean distance at equal steps, for as long as both paths last."""
    steps = min(len(path), len(other))
    return (path[:steps] - other[:steps]).norm(dim=1).mean().item()


def _stack_frames(states: Tensors, parts: dict[str, Part]) -> Tensors:
    stacked = {}
    for name, x in states.items():
        rows = (torch.arange(len(x))[:, None] + torch.arange(1 - parts[name].frames, 1)).clamp(min=0)
        stacked[name] = x[rows] if parts[name].frames > 1 else x
    return stacked
