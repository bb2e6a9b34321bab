"""What the commands do, as Python functions. Ray is imported only by those that need it."""

import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from rl_service.credentials import redact
from rl_service.errors import InputError
from rl_service.launch.launcher import Destination, launch
from rl_service.launch.session import cluster_address
from rl_service.policy.frames import episode_frames, is_drawable
from rl_service.policy.video import VIDEO_SUFFIXES, rendering_faults, short_video, wants_video, write_video
from rl_service.report.results import read_results, require_results
from rl_service.rollout.evaluation import MAX_EPISODE_STEPS
from rl_service.spec.inputs import changed_surroundings
from rl_service.spec.load import Options
from rl_service.spec.trial import Experiment
from rl_service.store.location import Location
from rl_service.store.names import load_for
from rl_service.store.output import find_run, output_location, trial_folders
from rl_service.store.standing import standing
from rl_service.tracking.store import Tracking
from rl_service.tracking.summary import attach_summary

if TYPE_CHECKING:
    from rl_service.policy.load import Policy, RewardOverrides, TrainedRun
    from rl_service.report.build import Report

type PathLike = str | os.PathLike[str]
_EXIT_CODES_OF_SIGNALS = 128


def tune(
    spec: PathLike,
    *,
    profile: str | None = None,
    set: Sequence[str] = (),
    variants: Sequence[str] = (),
    smoke: bool = False,
    fresh: bool = False,
    output: PathLike | None = None,
    tracking_uri: str | None = None,
    address: str | None = None,
    num_cpus: int | None = None,
) -> pd.DataFrame:
    """Runs or resumes a spec, and returns its `results`. A trial that fails shows in the column `state`."""
    experiments = load_for(output_location(output), [spec], Options(profile, set, variants, smoke))
    destination = Destination(os.fspath(output) if output else None, tracking_uri, address, num_cpus)
    if tune_experiments(experiments, destination, fresh) > _EXIT_CODES_OF_SIGNALS:
        raise KeyboardInterrupt
    return read_results(output_location(output), experiments[0]).frame()


def results(
    spec: PathLike,
    *,
    profile: str | None = None,
    set: Sequence[str] = (),
    variants: Sequence[str] = (),
    smoke: bool = False,
    output: PathLike | None = None,
) -> pd.DataFrame:
    """One row for each trial: its variant, seed, grid point, state and folder, and its final metrics if it finished."""
    [experiment] = load_for(output_location(output), [spec], Options(profile, set, variants, smoke, check=False))
    found = read_results(output_location(output), experiment)
    require_results(output_location(output), found)
    for note in found.caveats:
        warnings.warn(note, stacklevel=2)
    return found.frame()


def load_policy(
    run: PathLike,
    step: int | None = None,
    *,
    explore: bool = False,
    seed: int = 0,
    skill: int | None = None,
    reward_overrides: RewardOverrides | None = None,
    output: PathLike | None = None,
) -> Policy:
    """`run` is a trial's folder, an MLflow run id, or a unique prefix of one. `step` picks an earlier snapshot."""
    folder = find_run(output_location(output), run)
    from rl_service.policy.load import Policy, load_run

    overrides = dict(reward_overrides or {})
    if skill is not None:
        overrides["diayn"] = overrides.get("diayn", {}) | {"skill": skill}
    trial = folder.trial()
    if changes := changed_surroundings(trial.recipe, trial.inputs, trial.settings.env):
        raise InputError(f"the env that {trial.name} trained in cannot be rebuilt here: {'; '.join(changes)}")
    return Policy(load_run(folder, step, overrides), explore, seed)


def evaluate(
    run: PathLike,
    step: int | None = None,
    *,
    episodes: int | None = None,
    explore: bool | None = None,
    seed: int = 0,
    video: PathLike | None = None,
    save_states: PathLike | None = None,
    skill: int | None = None,
    reward_overrides: RewardOverrides | None = None,
    output: PathLike | None = None,
) -> pd.DataFrame:
    """One row for each fresh episode. `episodes` and `explore` default to the trial's own `evaluation`."""
    if episodes is not None and episodes < 1:
        raise InputError(f"episodes should be at least 1, not {episodes}")
    video_file = _destination(video, VIDEO_SUFFIXES) if video else None
    states_file = _destination(save_states, (".npy", ".csv")) if save_states else None
    trained = load_policy(run, step, skill=skill, reward_overrides=reward_overrides, output=output).run
    from rl_service.policy import play

    settings = trained.trial.settings
    explore = settings.evaluation.explore if explore is None else explore
    if video_file:
        _film(trained, video_file, seed, explore)
    played = play.play(trained, episodes or settings.evaluation.episodes, seed, explore, bool(states_file))
    if states_file:
        play.save_states(states_file, trained, played)
    frame = pd.DataFrame(played.episodes).rename_axis("episode")
    is_endless = not trained.module.rewards.spaces.max_episode_steps
    cut_short = int((frame["length"] >= MAX_EPISODE_STEPS).sum()) if is_endless else 0
    frame.attrs = {"run": str(trained), "explore": explore, "cut_short": cut_short}
    return frame


def export(
    run: PathLike,
    file: PathLike,
    step: int | None = None,
    *,
    skill: int | None = None,
    reward_overrides: RewardOverrides | None = None,
    output: PathLike | None = None,
) -> list[str]:
    """Writes the greedy policy as ONNX, and returns a line about each of the file's inputs and outputs."""
    onnx_file = _destination(file, (".onnx",))
    trained = load_policy(run, step, skill=skill, reward_overrides=reward_overrides, output=output).run
    from rl_service.policy.export import export_onnx

    metadata = {"run": str(trained), "env": redact(trained.trial.settings.env.model_dump_json(exclude_defaults=True))}
    return export_onnx(trained.module, onnx_file, metadata)


def imitate(
    run: PathLike,
    states: PathLike,
    step: int | None = None,
    *,
    seed: int = 0,
    video: PathLike | None = None,
    output: PathLike | None = None,
) -> pd.DataFrame:
    """One row for each skill of a DIAYN run, with the most like the expert's `states` first.

    That one is filmed, by default into the output's reports. `attrs["video"]` says where, or is None.
    """
    video_file = _destination(video, VIDEO_SUFFIXES) if video else None
    trained = load_policy(run, step, output=output).run
    from rl_service.policy.imitate import rank_skills

    ranking = rank_skills(trained, Path(states).expanduser(), seed)
    ranking.attrs = {"run": str(trained), "video": video_file}
    chosen = load_policy(run, step, skill=int(ranking.index[0]), output=output).run
    trial = chosen.trial
    if video_file:
        _film(chosen, video_file, seed, trial.settings.evaluation.explore)
    elif is_drawable(trial.settings.env) and not rendering_faults([trial]):
        name = f"{trial.identity}-{chosen.env_steps}-skill{ranking.index[0]}-seed{seed}.mp4"
        ranking.attrs["video"] = place = output_location(output) / "reports" / "imitations" / name
        place.write_bytes(short_video(trial, chosen.module, chosen.env_steps, seed))
    return ranking


def tune_experiments(experiments: list[Experiment], destination: Destination, fresh: bool = False) -> int:
    """Trains, then reports. Returns the exit code, which claims do not change."""
    output = output_location(destination.output)
    tracking = Tracking.resolve(destination.tracking_uri, output)
    if not cluster_address(destination.address):
        _warn_if_videos_will_fail(experiments, output, fresh)
    code = launch(experiments, destination, fresh)
    if code < _EXIT_CODES_OF_SIGNALS:
        report_experiments(experiments, tracking)
    return code


def report_experiments(experiments: list[Experiment], tracking: Tracking, check: bool = False) -> int:
    """Writes, prints and attaches each report. Returns the exit code."""
    code = 0
    for experiment in experiments:
        try:
            holds = _report(experiment, tracking).claims_hold
            code = max(code, int(check and not holds))
        except InputError as error:
            print(f"rl-service: {error}", file=sys.stderr)
            code = 1 if check else 2
    return code


def _report(experiment: Experiment, tracking: Tracking) -> Report:
    found = read_results(tracking.output, experiment)
    require_results(tracking.output, found)
    from rl_service.report.build import build_report, write_report

    report = build_report(found)
    print(f"\n{report.text}\n", flush=True)
    try:
        print(f"Report: {write_report(report, tracking.output, experiment)}", flush=True)
    except OSError as error:
        raise InputError(f"cannot write the report to {tracking.output}: {error.strerror or error}") from error
    try:
        attach_summary(tracking, experiment, report.files, report.overview)
    except Exception as error:
        cause = redact(f"{type(error).__name__}: {' '.join(str(error).split()):.200}")
        print(f"MLflow at {tracking} did not get the report ({cause}). `rl-service report` tries again.")
    return report


def _warn_if_videos_will_fail(experiments: list[Experiment], output: Location, fresh: bool) -> None:
    pending = [
        trial
        for experiment in experiments
        for trial, folder in trial_folders(output, experiment, fresh or experiment.smoke)
        if wants_video(trial) and not standing(trial, folder).is_complete
    ]
    for fault in rendering_faults(pending):
        print(
            f"{fault}\nTraining goes on without its videos. `evaluation: {{video: false}}` silences this.", flush=True
        )


def _film(run: TrainedRun, file: Path, seed: int, explore: bool) -> None:
    env = run.trial.settings.env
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
