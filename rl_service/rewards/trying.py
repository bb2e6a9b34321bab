"""Runs a trial's rewards on a few made-up steps, to find their faults before training starts."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_service.core.fragment import Steps
from rl_service.envs.info import info_rows
from rl_service.errors import InputError
from rl_service.networks.actions import actions_for
from rl_service.rewards.python_state import first_change
from rl_service.rewards.reward_set import RewardSet

_ROWS = 3


def try_rewards(rewards: RewardSet, info: dict[str, Any], num_learners: int) -> None:
    """`info` is that of a real step."""
    # The first call may fill a cache. Only what goes on changing is state.
    _play(rewards, info, level=0)
    before = {name: (state.of_instance(), state.of_file()) for name, state in rewards.python_states.items()}
    steps = _play(rewards, info, level=1)
    for name, state in rewards.python_states.items():
        if changed := first_change(before[name][0], state.of_instance()):
            raise InputError(
                f"{rewards.references[name]} changes `{changed}` while it scores, which runners, evaluation and "
                "replay each do on their own. Change it in update_statistics(), or keep it as per-episode state."
            )
    losses = rewards.losses(steps)
    for name in rewards.trained:
        if name not in losses or losses[name].shape != ():
            raise InputError(f"{rewards.references[name]} has weights to train, so loss() must return a scalar")
    for name, state in rewards.python_states.items():
        with torch.no_grad():
            rewards.by_name[name].update_statistics(rewards.transitions(name, steps))
        if changed := first_change(before[name][1], state.of_file()):
            raise InputError(
                f"{rewards.references[name]} keeps `{changed}` at the top of its file, from where it would reach "
                "neither the runners nor a checkpoint. Make it an attribute, in setup()."
            )
        if num_learners > 1 and (changed := next(iter(state.changed()), None)):
            raise InputError(
                f"{rewards.references[name]} keeps `{changed}` in a plain attribute, which several Learners cannot "
                "merge. Make it a buffer and use sum_across_learners, or have one Learner."
            )


@torch.no_grad()
def _play(rewards: RewardSet, info: dict[str, Any], level: int) -> Steps[Tensor]:
    parts = rewards.spaces.parts
    obs = {
        n: torch.from_numpy(np.clip(p.blank(_ROWS) + level, p.low, p.high).astype(p.dtype)) for n, p in parts.items()
    }
    actions, generator = actions_for(rewards.spaces.actions), torch.Generator()
    died = torch.zeros(_ROWS, dtype=torch.bool)
    states = rewards.begin(obs, generator)
    for name, state in rewards.advance(states, obs, died).items():
        if not state.shape == states[name].shape == (_ROWS, rewards.state_widths[name]):
            raise InputError(f"{rewards.references[name]}: begin() and advance() must return [batch, width]")
    named = {key: torch.from_numpy(x) for key, x in info_rows(rewards.info_keys, [info] * _ROWS).items()}
    steps = Steps(obs, actions.choose(actions.noise((_ROWS,), generator)), obs, died.float(), died, states, named)
    steps.states |= rewards.recall(rewards.new_memories(_ROWS), steps, ~died[None])
    rewards.score(steps)
    return steps
