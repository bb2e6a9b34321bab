"""Takes the runs of deleted trials out of MLflow."""

import os
import shutil
from typing import Any

from rl_service.store.folder import TrialFolder
from rl_service.store.layout import experiment_name
from rl_service.store.location import Location
from rl_service.tracking import database
from rl_service.tracking.store import Tracking


def remove_runs(tracking: Tracking, folders: list[TrialFolder], emptied: list[Location]) -> None:
    """`emptied` are the experiments' folders that will have no trial left, whose summaries go too.

    A server only marks runs as deleted. Emptying its bin is up to its owner.
    """
    from mlflow.entities import ViewType

    client = tracking.client()
    roots = {experiment_name(f.record()["spec"], f.record()["smoke"]): f.root.parent for f in folders}
    by_run = {run_id: folder for folder in folders for run_id in folder.run_ids()}

    def is_doomed(run: Any, root: Location) -> bool:
        if "summary" in run.data.tags:
            return root in emptied and tracking.may_claim(run, root)
        return run.info.run_id in by_run and tracking.may_claim(run, by_run[run.info.run_id].root)

    with tracking.lock():
        for name, root in roots.items():
            experiment = client.get_experiment_by_name(name)
            runs = client.search_runs([experiment.experiment_id], "", ViewType.ALL, 50_000) if experiment else []
            for run in (run for run in runs if is_doomed(run, root)):
                if run.info.lifecycle_stage != "deleted":
                    client.delete_run(run.info.run_id)
                if not tracking.is_server:
                    _delete_files(tracking, run)
                    database.erase_run(client, run.info.run_id)


def _delete_files(tracking: Tracking, run: Any) -> None:
    home = os.path.realpath(run.info.artifact_uri.removesuffix("/artifacts"))
    is_in_output = home.startswith(os.path.join(os.path.realpath(tracking.output.path), ""))
    if is_in_output and os.path.basename(home) == run.info.run_id:
        shutil.rmtree(home, ignore_errors=True)
