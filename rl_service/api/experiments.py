"""The functions that take specs."""

import os
import sys
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from rl_service.api import PathLike
from rl_service.errors import InputError
from rl_service.report.results import Results, read_results, read_run, require_results
from rl_service.spec.load import Options, spec_file, tuned_examples
from rl_service.spec.trial import Experiment, digest, file_name
from rl_service.store.layout import find_run, output_location
from rl_service.store.location import Location
from rl_service.store.names import load_for
from rl_service.store.output import experiment_root, trial_folders
from rl_service.store.standing import standing
from rl_service.tracking.store import Tracking, brief
from rl_service.tracking.summary import attach_summary

if TYPE_CHECKING:
    from rl_service.launch.launcher import Destination
    from rl_service.report.across_envs import Bounds
    from rl_service.report.page import Report

_EXIT_CODES_OF_SIGNALS = 128
_LONGEST_NAME = 60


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
    from rl_service.launch.launcher import Destination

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
    return _read(spec, Options(profile, set, variants, smoke, check=False), output).frame()


def curves(
    spec: PathLike,
    *,
    profile: str | None = None,
    set: Sequence[str] = (),
    variants: Sequence[str] = (),
    smoke: bool = False,
    output: PathLike | None = None,
) -> pd.DataFrame:
    """One row for each logged value: the columns that name its trial, then `metric`, `env_steps` and `value`."""
    return _read(spec, Options(profile, set, variants, smoke, check=False), output).curves()


def _read(spec: PathLike, options: Options, output: PathLike | None) -> Results:
    [experiment] = load_for(output_location(output), [spec], options)
    found = _results_of(experiment, output_location(output))
    for note in found.caveats:
        warnings.warn(note, stacklevel=3)
    return found


def _results_of(experiment: Experiment, output: Location) -> Results:
    found = read_results(output, experiment)
    require_results(output, found)
    return found


def compare(names: Sequence[str], options: Options, output: Location, metric: str | None, bounds: Bounds) -> None:
    """Each name is a spec or a run. Prints the tables, and writes them with the figure."""
    from rl_service.report.comparison import build_comparison

    specs = [name for name in names if _is_spec(name)]
    if not specs and options != Options(check=False):
        raise InputError("--profile, --set, --variant and --smoke pick the trials of specs, and have no effect on runs")
    parts = [_results_of(experiment, output) for experiment in load_for(output, specs, options)] if specs else []
    try:
        folders = dict.fromkeys(str(find_run(output, name).root) for name in names if name not in specs)
    except InputError as error:
        raise InputError(f"{error} It is no spec file or tuned example either.") from error
    parts += [read_run(find_run(output, folder)) for folder in folders]
    titles = [part.experiment.name for part in parts]
    name = file_name("-vs-".join(titles))
    if folders or len(name) > _LONGEST_NAME:
        name = f"{name:.{_LONGEST_NAME}}-{digest([*titles, *folders])[:6]}"
    comparison = build_comparison(" against ".join(titles), parts, metric, bounds)
    print(f"{comparison.text}\n\nComparison: {comparison.write(output / 'comparisons' / name)}")


def _is_spec(name: str) -> bool:
    return bool(spec_file(name)) or name in tuned_examples() or name.endswith((".yaml", ".yml"))


def tune_experiments(experiments: list[Experiment], destination: Destination, fresh: bool = False) -> int:
    """Trains, then reports. Returns the exit code, which claims do not change."""
    from rl_service.launch.launcher import launch
    from rl_service.launch.session import cluster_address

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
    from rl_service.report.build import build_report
    from rl_service.report.winner import write_best_spec

    found = _results_of(experiment, tracking.output)
    report = build_report(found)
    print(f"\n{report.text}\n", flush=True)
    print(f"Report: {report.write(experiment_root(tracking.output / 'reports', experiment))}", flush=True)
    if experiment.spaces:
        print(write_best_spec(found, tracking.output), flush=True)
    try:
        attach_summary(tracking, experiment, report.files, report.overview)
    except Exception as error:
        print(f"MLflow at {tracking} did not get the report ({brief(error)}). `rl-service report` tries again.")
    return report


def _warn_if_videos_will_fail(experiments: list[Experiment], output: Location, fresh: bool) -> None:
    from rl_service.policy.video import rendering_faults, wants_video

    pending = [
        trial
        for experiment in experiments
        for trial, folder in trial_folders(output, experiment, fresh or experiment.smoke)
        if wants_video(trial) and not standing(trial, folder).is_complete
    ]
    for fault in rendering_faults(pending):
        advice = "Training goes on without its videos. `evaluation: {video: false}` silences this."
        print(f"{fault}\n{advice}", flush=True)
