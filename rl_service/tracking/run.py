"""Brings one MLflow run level with its trial's folder. Doing so twice changes nothing."""

import json
import re
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rl_service.spec.trial import digest
from rl_service.store.folder import Row, Status, TrialFolder
from rl_service.store.location import redact

_MLFLOW_STATUS = {
    "waiting": "SCHEDULED",
    "running": "RUNNING",
    "interrupted": "KILLED",
    "failed": "FAILED",
    "stopped early": "FINISHED",
    "finished": "FINISHED",
}
_MAX_VALUE_LENGTH = 6000


def metric_key(name: str) -> str:
    """MLflow refuses other characters."""
    return re.sub(r"[^\w /.:-]|(?<=/)[/.]+|/$", "_", name)[:250]


def flatten(settings: dict[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value)
            flat[metric_key(f"{prefix}{key}")] = redact(text)[:_MAX_VALUE_LENGTH]
    return flat


class MirroredRun:
    """The run's tags `env_steps` and `mirrored` record how far it has got."""

    def __init__(self, client: Any, experiment_id: str, folder: TrialFolder) -> None:
        self.client, self.folder = client, folder
        record = folder.record()
        found = client.search_runs([experiment_id], f"tags.trial_uid = '{record['uid']}'", max_results=1)
        run = found[0] if found else self._create(experiment_id, record)
        self.run_id = run.info.run_id
        self.env_steps = int(run.data.tags.get("env_steps", -1))
        self.mirrored = run.data.tags.get("mirrored")
        if not run.data.params:
            self._log_params(record["settings"])
        run_ids = folder.mlflow_link.read_json({}).get("run_ids", [])
        if self.run_id not in run_ids:
            folder.mlflow_link.write_json({"run_ids": [self.run_id, *run_ids]})

    def catch_up(self) -> Status:
        """Returns the status that the run now shows."""
        from mlflow.entities import Metric, RunTag

        # The status first: rows are written before the status that covers them.
        status = self.folder.status()
        rows = [row for row in self.folder.rows() if row["env_steps"] > self.env_steps]
        if rows:
            # The row's own time makes a repeated entry identical, and MLflow then keeps one.
            metrics = [Metric(*entry) for row in rows for entry in _entries(row)]
            self.client.log_batch(self.run_id, metrics)
            self.client.set_tag(self.run_id, "env_steps", rows[-1]["env_steps"])
            self.env_steps = int(rows[-1]["env_steps"])
        state = digest(asdict(status) | ({"env_steps": 0} if status.state == "running" else {}))
        if state != self.mirrored:
            tags = flatten(status.settings) | {"state": status.state, "error": redact(status.error)[:5000]}
            self.client.log_batch(self.run_id, tags=[RunTag(key, value) for key, value in tags.items()])
            self._set_status(status)
            self.client.set_tag(self.run_id, "mirrored", state)
            self.mirrored = state
        return status

    def _create(self, experiment_id: str, record: dict[str, Any]) -> Any:
        tags = {"trial_uid": record["uid"], "folder": str(self.folder.root)}
        tags |= {name: str(record[name]) for name in ("variant", "seed", "identity")}
        tags |= flatten(record["versions"], "version.")
        tags |= {"mlflow.source.git.commit": record["git_commit"]} if record["git_commit"] else {}
        return self.client.create_run(experiment_id, int(record["created"] * 1000), tags, redact(record["name"])[:250])

    def _log_params(self, settings: dict[str, Any]) -> None:
        from mlflow.entities import Param

        # Params cannot change, so the sections that can are tags.
        fixed = {section: value for section, value in settings.items() if section not in Status.CHANGEABLE}
        self.client.log_batch(self.run_id, params=[Param(key, value) for key, value in flatten(fixed).items()])

    def _set_status(self, status: Status) -> None:
        with tempfile.TemporaryDirectory() as staging:
            Path(staging, "spec.yaml").write_text(
                redact((self.folder.root / "spec.yaml").read_bytes().decode()), "utf-8"
            )
            for file in self.folder.artifacts.children():
                Path(staging, file.name).write_bytes(file.read_bytes())
            self.client.log_artifacts(self.run_id, staging)
        if status.state in ("waiting", "running"):
            self.client.update_run(self.run_id, _MLFLOW_STATUS[status.state])
        else:
            rows = self.folder.rows()
            ended = int(rows[-1]["time"] * 1000) if rows and status.state == "finished" else None
            self.client.set_terminated(self.run_id, _MLFLOW_STATUS[status.state], ended)


def _entries(row: Row) -> list[tuple[str, float, int, int]]:
    stamp = int(row["time"] * 1000), int(row["env_steps"])
    return [(metric_key(name), value, *stamp) for name, value in row.items() if name not in ("env_steps", "time")]
