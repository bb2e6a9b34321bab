"""A trial's AlgorithmConfig, for the launcher and for users of RLlib alike."""

import os
from collections.abc import Sequence
from typing import Any

from rl_service.errors import InputError
from rl_service.rllib.config import ArrayConfig
from rl_service.rllib.online import OnlineConfig
from rl_service.spec.checks import check_trial
from rl_service.spec.load import Options, load_experiments
from rl_service.spec.trial import Trial


def algorithm_config(
    spec: str | os.PathLike[str],
    *,
    profile: str | None = None,
    set: Sequence[str] = (),
    variant: str | None = None,
    seed: int | None = None,
) -> ArrayConfig:
    """The config of one of a spec's trials: by default, of the first. Any `seed` may be given."""
    [experiment] = load_experiments([spec], Options(profile, set, [variant] if variant else []))
    trial = experiment.trials[0]
    if trial.settings.start_from:
        raise InputError("start_from needs `rl-service tune`. Here, leave it out and call the algorithm's set_weights.")
    for name, reward in check_trial(trial.settings, trial.files)[1].by_name.items():
        if reward.states_to_try(at_start=True) is not None:
            raise InputError(f"{name} would have to play episodes before training, which only `rl-service tune` does")
    config, evaluation = config_of(trial), trial.settings.evaluation
    if trial.settings.algorithm.has_policy:
        overrides: dict[str, Any] = {"explore": evaluation.explore}
        if held_out := evaluation.env:
            if held_out != trial.settings.env.model_copy(update={"kwargs": held_out.kwargs}):
                raise InputError("through RLlib's API, evaluation.env can change only the env's kwargs")
            overrides["env_config"] = held_out.kwargs
        config.evaluation(evaluation_duration=evaluation.episodes, evaluation_config=overrides)
    config.debugging(seed=seed)
    return config


def config_of(trial: Trial) -> ArrayConfig:
    settings = trial.settings
    sections = (settings.env, settings.algorithm, settings.rewards, settings.resources)
    return (ArrayConfig if settings.algorithm.has_policy else OnlineConfig).of(*sections, trial.seed, trial.files)
