"""Keeps an experiment's latest report in one MLflow run, named `summary`."""

import hashlib
import tempfile
from pathlib import Path

from rl_service.spec.trial import Experiment
from rl_service.store.output import experiment_name
from rl_service.tracking.store import Tracking


def attach_summary(tracking: Tracking, experiment: Experiment, files: dict[str, bytes], tags: dict[str, str]) -> None:
    """A changed report gets a new run in place of the old one, since MLflow cannot take a file out of a run."""
    client = tracking.client()
    name = experiment_name(experiment.name, experiment.smoke)
    experiment_id = tracking.experiment_id(client, name, experiment.overview.description)
    contents = hashlib.sha256(b"".join(files.values())).hexdigest()[:12]
    earlier = client.search_runs([experiment_id], "tags.summary LIKE '%'")
    if [(run.data.tags["summary"], run.info.status) for run in earlier] == [(contents, "FINISHED")]:
        return
    run_id = client.create_run(experiment_id, tags=tags | {"summary": contents}, run_name="summary").info.run_id
    with tempfile.TemporaryDirectory() as staging:
        for file_name, data in files.items():
            Path(staging, file_name).write_bytes(data)
        client.log_artifacts(run_id, staging)
    client.set_terminated(run_id)
    for run in earlier:
        client.delete_run(run.info.run_id)
