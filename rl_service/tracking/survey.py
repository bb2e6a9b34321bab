"""Brings MLflow level with a whole output, from its folders alone, for a dashboard that no launch is feeding."""

import math
import os
from typing import Any

from rl_service.store.folder import TrialFolder
from rl_service.store.layout import all_folders, experiment_name
from rl_service.store.lease import live_experiments
from rl_service.store.location import Location
from rl_service.tracking.run import MirroredRun
from rl_service.tracking.store import Tracking, brief
from rl_service.tracking.summary import IS_SUMMARY, write_summary


def stored_trials(output: Location) -> dict[str, list[TrialFolder]]:
    """By the name of their experiment."""
    found: dict[str, list[TrialFolder]] = {}
    for folder in all_folders(output):
        record = folder.record()
        found.setdefault(experiment_name(record["spec"], record["smoke"]), []).append(folder)
    return found


def last_change(folders: list[TrialFolder]) -> float:
    return max(max([folder.record()["created"], *(row["time"] for row in folder.rows()[-1:])]) for folder in folders)


def mirror_experiment(tracking: Tracking, client: Any, name: str, folders: list[TrialFolder]) -> None:
    """What someone deleted in the dashboard stays deleted, and what a launch is running is left to it."""
    experiment = client.get_experiment_by_name(name)
    if experiment and experiment.lifecycle_stage == "deleted":
        return
    with tracking.lock():
        experiment_id = tracking.experiment_id(client, name)
    for folder in folders:
        try:
            with tracking.lock():
                if name in live_experiments(tracking.output):
                    return
                _mirror_trial(MirroredRun(tracking, client, experiment_id, folder))
        except Exception as error:
            print(f"The dashboard may be behind {folder.root} ({brief(error)}).", flush=True)
    if tracking.output.is_local and not tracking.copied_from:
        with tracking.lock():
            _restore_summary(tracking, client, experiment_id, folders)


def _mirror_trial(run: MirroredRun) -> None:
    if not run.is_hidden:
        superseded = bool(run.folder.superseded())
        run.catch_up(superseded, abandoned=True)
        if not superseded and not run.tracking.copied_from:
            run.send_files()


def _restore_summary(tracking: Tracking, client: Any, experiment_id: str, folders: list[TrialFolder]) -> None:
    """For a store that has never had one, or has lost its files."""
    from mlflow.entities import ViewType

    root = folders[0].root.parent
    found = client.search_runs([experiment_id], IS_SUMMARY, ViewType.ALL)
    ours = [run for run in found if tracking.may_claim(run, root)]
    shown = [run for run in ours if run.info.lifecycle_stage == "active"]
    if ours and all(os.path.exists(run.info.artifact_uri) for run in shown):
        return
    files = (tracking.output / "reports" / root.name).children()
    if min((os.path.getmtime(file.path) for file in files), default=-math.inf) >= last_change(folders):
        tags = {key: value for run in shown for key, value in run.data.tags.items() if key in ("trials", "claims")}
        write_summary(tracking, client, experiment_id, root, {file.name: file.read_bytes() for file in files}, tags)
