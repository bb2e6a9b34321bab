"""Finds trials' folders under the output: OUTPUT/<spec>/<variant>-seed<N>-<identity>[-<repeat>]."""

import os
from collections import defaultdict
from collections.abc import Iterator

from rl_service.errors import InputError, suggest
from rl_service.spec.trial import Experiment, Trial, file_name
from rl_service.store.folder import TrialFolder
from rl_service.store.location import Location

DEFAULT_OUTPUT = "rl_results"


def output_location(given: str | os.PathLike[str] | None) -> Location:
    return Location.of(given or os.environ.get("RL_SERVICE_OUTPUT") or DEFAULT_OUTPUT)


def experiment_name(spec: str, smoke: bool) -> str:
    return f"{spec}.smoke" if smoke else spec


def experiment_root(output: Location, experiment: Experiment) -> Location:
    return output / experiment_name(file_name(experiment.name), experiment.smoke)


def trial_folders(output: Location, experiment: Experiment, fresh: bool = False) -> list[tuple[Trial, TrialFolder]]:
    """Each trial with its latest folder, or with `fresh` its next one. A folder may not exist yet."""
    root = experiment_root(output, experiment)
    repeats: dict[str, int] = defaultdict(int)
    for child in root.children():
        stem, _, suffix = child.name.rpartition("-")
        stem, repeat = (stem, int(suffix)) if suffix.isdigit() and len(suffix) < 12 else (child.name, 1)
        repeats[stem] = max(repeats[stem], repeat)
    pairs = []
    for trial in experiment.trials:
        stem = f"{file_name(trial.variant)}-seed{trial.seed}-{trial.identity}"
        repeat = repeats[stem] + fresh
        pairs.append((trial, TrialFolder(root / (stem if repeat <= 1 else f"{stem}-{repeat}"))))
    return pairs


def find_run(output: Location, run: str | os.PathLike[str]) -> TrialFolder:
    """`run` is a trial's folder, an MLflow run id, or a unique prefix of one."""
    run = os.fspath(run)
    if run and (folder := TrialFolder(Location.of(run))).exists():
        return folder
    runs = dict(_runs(output))
    matches = [run_id for run_id in runs if run and run_id.startswith(run.lower())]
    if len(matches) == 1:
        return runs[matches[0]]
    choices = [f"{i[:8]} ({runs[i].record()['spec']}: {runs[i].record()['name']})" for i in (matches or runs)]
    problem = "matches several runs" if matches else f"is no trial's folder, and no run in {output}"
    raise InputError(f"'{run}' {problem}. {suggest('', choices)}")


def _runs(output: Location) -> Iterator[tuple[str, TrialFolder]]:
    for experiment in output.children():
        for folder in map(TrialFolder, experiment.children()):
            for run_id in folder.mlflow_link.read_json({}).get("run_ids", []):
                yield run_id, folder
