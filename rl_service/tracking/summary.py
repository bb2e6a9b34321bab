"""Keeps an experiment's latest report in one MLflow run, named `summary`, for as long as it is true."""

import time
from typing import Any

from rl_service.spec.trial import Experiment
from rl_service.store.layout import experiment_name
from rl_service.store.location import Location
from rl_service.store.output import experiment_root
from rl_service.tracking.artifacts import send_files
from rl_service.tracking.store import Tracking

IS_SUMMARY = "tags.summary LIKE '%'"


def attach_summary(tracking: Tracking, experiment: Experiment, files: dict[str, bytes], tags: dict[str, str]) -> None:
    client, name = tracking.client(), experiment_name(experiment.name, experiment.smoke)
    with tracking.lock():
        experiment_id = tracking.experiment_id(client, name, experiment.overview.description)
        write_summary(tracking, client, experiment_id, experiment_root(tracking.output, experiment), files, tags)


def write_summary(
    tracking: Tracking, client: Any, experiment_id: str, root: Location, files: dict[str, bytes], tags: dict[str, str]
) -> None:
    """`root` holds the experiment's trials. A summary whose files did not arrive is not shown."""
    tags = tags | {"summary": "true", "folder": str(root)}
    run, *others = _summaries(tracking, client, experiment_id, root) or [None]
    for other in others:
        client.delete_run(other.info.run_id)
    if run and "mirrored.files" not in run.data.tags:
        # Nothing says which of its files are stale.
        client.delete_run(run.info.run_id)
        run = None
    run = run or tracking.create_run(client, experiment_id, "summary", time.time(), tags)
    run_id = run.info.run_id
    try:
        client.set_terminated(run_id, end_time=run.info.start_time)
        send_files(client, run, files)
        for key, value in (tags | {"reported": str(time.time())}).items():
            client.set_tag(run_id, key, value)
        if "claims" in run.data.tags and "claims" not in tags:
            client.delete_tag(run_id, "claims")
    except Exception:
        client.delete_run(run_id)
        raise


def drop_summary(tracking: Tracking, client: Any, experiment_id: str, root: Location, older_than: float) -> None:
    for run in _summaries(tracking, client, experiment_id, root):
        if float(run.data.tags.get("reported", run.info.start_time / 1000)) < older_than:
            client.delete_run(run.info.run_id)


def _summaries(tracking: Tracking, client: Any, experiment_id: str, root: Location) -> list[Any]:
    return [run for run in client.search_runs([experiment_id], IS_SUMMARY) if tracking.may_claim(run, root)]
