"""The functions that take a trained run."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rl_service.api import PathLike
from rl_service.credentials import redact
from rl_service.errors import InputError
from rl_service.spec.inputs import changed_surroundings
from rl_service.store.folder import latest_values
from rl_service.store.layout import find_run, output_location

if TYPE_CHECKING:
    import pandas as pd

    from rl_service.policy.load import Policy, RewardOverrides, TrainedRun

_VIDEO_SUFFIXES = (".mp4", ".gif")


def load_policy(
    run: PathLike,
    step: int | str | None = None,
    *,
    explore: bool = False,
    seed: int = 0,
    skill: int | None = None,
    goal: Sequence[float] | None = None,
    reward_overrides: RewardOverrides | None = None,
    output: PathLike | None = None,
) -> Policy:
    """`run` is a trial's folder, an MLflow run id, or a unique prefix of one. `step` picks a snapshot, or is `best`."""
    folder = find_run(output_location(output), run)
    from rl_service.policy.load import Policy, load_run

    trial, overrides = folder.trial(), dict(reward_overrides or {})
    for setting, value in {"skill": skill, "goal": None if goal is None else list(goal)}.items():
        if value is not None:
            rewards = trial.settings.rewards
            owner = next((name for name, section in rewards.items() if setting in section), None)
            if owner is None:
                raise InputError(f"{trial.name} has no reward with a {setting}. Its rewards are: {', '.join(rewards)}.")
            # A goal takes the place of the skill that the trial was trained with.
            overrides[owner] = {"skill": None} | overrides.get(owner, {}) | {setting: value}
    if changes := changed_surroundings(trial.recipe, trial.inputs, trial.settings.envs):
        raise InputError(f"the env that {trial.name} trained in cannot be rebuilt here: {'; '.join(changes)}")
    return Policy(load_run(folder, step, overrides), explore, seed)


def evaluate(
    run: PathLike,
    step: int | str | None = None,
    *,
    episodes: int | None = None,
    explore: bool | None = None,
    seed: int = 0,
    video: PathLike | None = None,
    save_states: PathLike | None = None,
    skill: int | None = None,
    goal: Sequence[float] | None = None,
    reward_overrides: RewardOverrides | None = None,
    output: PathLike | None = None,
) -> pd.DataFrame:
    """One row for each fresh episode. `episodes` and `explore` default to the trial's own `evaluation`."""
    if episodes is not None and episodes < 1:
        raise InputError(f"episodes should be at least 1, not {episodes}")
    video_file = _destination(video, _VIDEO_SUFFIXES) if video else None
    states_file = _destination(save_states, (".npy", ".csv")) if save_states else None
    trained = load_policy(run, step, skill=skill, goal=goal, reward_overrides=reward_overrides, output=output).run
    import pandas as pd

    from rl_service.policy import play
    from rl_service.report.outcomes import skill_note

    settings = trained.trial.settings
    explore = settings.evaluation.explore if explore is None else explore
    if video_file:
        _film(trained, video_file, seed, explore)
    played = play.play(trained, episodes or settings.evaluation.episodes, seed, explore, bool(states_file))
    if states_file:
        play.save_states(states_file, trained, played)
    frame = pd.DataFrame(played.episodes).rename_axis("episode")
    notes = list(trained.notes)
    if settings.evaluation.env:
        notes.append("The episodes were played in the spec's evaluation.env, not the training env.")
    if skill is None and goal is None and not reward_overrides:
        rows = find_run(output_location(output), run).rows()
        notes += filter(None, [skill_note(latest_values(rows))])
    cut_short = round(played.metrics.get("eval/cut_short", 0) * len(frame))
    frame.attrs = {"run": str(trained), "explore": explore, "cut_short": cut_short, "notes": notes}
    return frame


def export(
    run: PathLike,
    file: PathLike,
    step: int | str | None = None,
    *,
    skill: int | None = None,
    goal: Sequence[float] | None = None,
    reward_overrides: RewardOverrides | None = None,
    output: PathLike | None = None,
) -> list[str]:
    """Writes the greedy policy as ONNX, and returns a line about each of the file's inputs and outputs."""
    onnx_file = _destination(file, (".onnx",))
    trained = load_policy(run, step, skill=skill, goal=goal, reward_overrides=reward_overrides, output=output).run
    from rl_service.policy.export import export_onnx

    metadata = {"run": str(trained), "env": redact(trained.trial.settings.env.model_dump_json(exclude_defaults=True))}
    return export_onnx(trained.module, onnx_file, metadata) + trained.notes


def imitate(
    run: PathLike,
    states: PathLike,
    step: int | str | None = None,
    *,
    seed: int = 0,
    video: PathLike | None = None,
    output: PathLike | None = None,
) -> pd.DataFrame:
    """One row for each skill of a DIAYN run, with the most like the expert's `states` first.

    That one is filmed, by default into the output's reports. `attrs["video"]` says where, or is None.
    """
    video_file = _destination(video, _VIDEO_SUFFIXES) if video else None
    trained = load_policy(run, step, output=output).run
    from rl_service.policy.frames import is_drawable
    from rl_service.policy.imitate import rank_skills
    from rl_service.policy.video import rendering_faults, short_video

    ranking = rank_skills(trained, Path(states).expanduser(), seed)
    ranking.attrs = {"run": str(trained), "video": video_file}
    chosen = load_policy(run, step, skill=int(ranking.index[0]), output=output).run
    trial = chosen.trial
    if video_file:
        _film(chosen, video_file, seed, trial.settings.evaluation.explore)
    elif is_drawable(trial.settings.evaluation_env) and not rendering_faults([trial]):
        name = f"{trial.identity}-{chosen.env_steps}-skill{ranking.index[0]}-seed{seed}.mp4"
        ranking.attrs["video"] = place = output_location(output) / "reports" / "imitations" / name
        place.write_bytes(short_video(trial, chosen.module, chosen.env_steps, seed))
    return ranking


def _film(run: TrainedRun, file: Path, seed: int, explore: bool) -> None:
    from rl_service.policy.frames import episode_frames, is_drawable
    from rl_service.policy.video import rendering_faults, write_video

    env = run.trial.settings.evaluation_env
    if not is_drawable(env):
        raise InputError(f"{env.id} has no rgb_array render mode, so it cannot be filmed")
    if faults := rendering_faults([run.trial]):
        raise InputError(faults[0])
    write_video(file, *episode_frames(run.module, env, seed, explore, run.env_steps))


def _destination(file: PathLike, suffixes: Sequence[str]) -> Path:
    """Checked before the work that would fill it."""
    path = Path(file).expanduser()
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{file} should end in {' or '.join(suffixes)}")
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"{file} should be a file in a folder that exists and can be written to")
    return path
