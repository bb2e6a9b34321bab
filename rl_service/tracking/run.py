"""Brings one MLflow run level with its trial's folder. Doing so twice changes nothing."""

import json
import math
import re
import time
from contextlib import suppress
from typing import Any

from rl_service.credentials import redact
from rl_service.store.folder import Row, Status, TrialFolder, training_seconds
from rl_service.tracking.artifacts import fingerprint, send_files
from rl_service.tracking.store import Tracking
from rl_service.tracking.summary import drop_summary

_MLFLOW_STATUS = {
    "waiting": "SCHEDULED",
    "running": "RUNNING",
    "interrupted": "KILLED",
    "failed": "FAILED",
    "stopped early": "FINISHED",
    "finished": "FINISHED",
}
_MAX_VALUE_LENGTH = 6000

type Point = tuple[str, float, int, int]
"""A metric's name, value, time in milliseconds and step."""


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
    """The run's own tags say how far it has got, so any process may take it further."""

    def __init__(self, tracking: Tracking, client: Any, experiment_id: str, folder: TrialFolder) -> None:
        self.tracking, self.client, self.experiment_id, self.folder = tracking, client, experiment_id, folder
        self.record = folder.record()
        self.run = self._find()

    @property
    def is_hidden(self) -> bool:
        return bool(self.run) and self.run.info.lifecycle_stage == "deleted"

    def catch_up(self, superseded: bool, abandoned: bool = False) -> None:
        """`abandoned` says that no launch has the trial, whatever its folder says."""
        # The status first: rows are written before the status that covers them.
        status, rows = self.folder.status(), self.folder.rows()
        state = "interrupted" if abandoned and status.state == "running" else status.state
        tags = flatten(status.settings) | {"state": state, "error": redact(status.error)[:5000]}
        tags |= {"superseded": json.dumps(superseded), "folder": str(self.folder.root)}
        tags |= {"env_steps": str(int(rows[-1]["env_steps"]) if rows else -1), "mirrored": _digest(rows)}
        ended = int(self.record["created"] * 1000) + math.ceil(training_seconds(rows) * 1000)
        if self.is_hidden and superseded and tags.items() <= self.run.data.tags.items():
            return
        if self.is_hidden:
            self.client.restore_run(self.run.info.run_id)
        if not self.run or not tags.items() <= self.run.data.tags.items():
            self._drop_summary_unless_true(tags, rows)
            points = self._missing_points(rows)
            self.run = self.run or self._create()
            self._write(points, tags, ended)
        self._link()
        if superseded:
            # A hidden run takes no more files, and a fault in those must not keep it in view.
            with suppress(Exception):
                self.send_files()
            self.client.delete_run(self.run.info.run_id)

    def send_files(self) -> None:
        files = {file.name: file.read_bytes() for file in self.folder.artifacts.children()}
        files["spec.yaml"] = redact((self.folder.root / "spec.yaml").read_bytes().decode()).encode()
        send_files(self.client, self.run, files)

    def _find(self) -> Any:
        from mlflow.entities import ViewType

        found = self.client.search_runs([self.experiment_id], f"tags.trial_uid = '{self.record['uid']}'", ViewType.ALL)
        known = self.folder.run_ids()
        ours = [run for run in found if self.tracking.may_claim(run, self.folder.root)]
        # A run that this folder has never heard of is that of a copy, which may have trained on by itself.
        ours = [run for run in ours if run.info.run_id in known or run.data.tags["folder"] == str(self.folder.root)]
        return max(ours, default=None, key=lambda run: run.data.tags["folder"] == str(self.folder.root))

    def _create(self) -> Any:
        record = self.record
        tags = {"trial_uid": record["uid"], "folder": str(self.folder.root)}
        tags |= {name: str(record[name]) for name in ("variant", "seed", "identity")}
        tags |= flatten(record["versions"], "version.")
        tags |= {"mlflow.source.git.commit": record["git_commit"]} if record["git_commit"] else {}
        name = redact(record["name"])[:250]
        return self.tracking.create_run(self.client, self.experiment_id, name, record["created"], tags)

    def _missing_points(self, rows: list[Row]) -> list[Point]:
        """MLflow cannot take a point back, so a run with one that the folder lacks gives way to a new run."""
        if not self.run:
            return _points(rows)
        run_id, tags = self.run.info.run_id, self.run.data.tags
        sent = [row for row in rows if row["env_steps"] <= float(tags.get("env_steps", -1))]
        if "mirrored" not in tags or tags["mirrored"] == _digest(sent):
            return _points(rows[len(sent) :])
        history = (point for name in self.run.data.metrics for point in self.client.get_metric_history(run_id, name))
        shown = {_comparable((point.key, point.value, 0, point.step)) for point in history}
        points = _points(rows)
        if shown <= set(map(_comparable, points)):
            return [point for point in points if _comparable(point) not in shown]
        self.client.set_tag(run_id, "superseded", "true")
        self.client.delete_tag(run_id, "trial_uid")
        self.client.delete_run(run_id)
        self.run = None
        return points

    def _write(self, points: list[Point], tags: dict[str, str], ended: int) -> None:
        from mlflow.entities import Metric, Param, RunTag

        run_id = self.run.info.run_id
        # Params cannot change, so the sections that can are tags.
        fixed = {name: value for name, value in self.record["settings"].items() if name not in Status.CHANGEABLE}
        params = [Param(key, value) for key, value in flatten(fixed).items() if not self.run.data.params]
        # The row's own time makes a repeated point identical, and MLflow then keeps one.
        self.client.log_batch(run_id, [Metric(*point) for point in points], params)
        # The dashboard shows the end minus the start as the duration, also of a run that goes on.
        self.client.set_terminated(run_id, _MLFLOW_STATUS[tags["state"]], ended)
        # Last, because they say that the rest has arrived.
        changed = [RunTag(key, value) for key, value in tags.items() if self.run.data.tags.get(key) != value]
        self.client.log_batch(run_id, tags=changed)

    def _drop_summary_unless_true(self, tags: dict[str, str], rows: list[Row]) -> None:
        """One that was made while trials ran says so, and stands until a trial's state changes."""
        shown = {"superseded": "false"} | self.run.data.tags if self.run else {}
        changed_at = max([self.record["created"], *(row["time"] for row in rows[-1:])])
        if shown and any(shown.get(key) != tags[key] for key in ("state", "superseded")):
            # MLflow may only now be hearing of an end that a later report already knew of.
            is_late_news = tags["state"] == "finished" and shown["superseded"] == tags["superseded"]
            changed_at = changed_at if is_late_news else time.time()
        elif shown.get("state") == "running":
            return
        drop_summary(self.tracking, self.client, self.experiment_id, self.folder.root.parent, changed_at)

    def _link(self) -> None:
        link = self.folder.mlflow_link.read_json({})
        if self.run.info.run_id not in (run_ids := link.get("run_ids", [])):
            # `ui` also shows outputs that it cannot write to.
            with suppress(OSError):
                self.folder.mlflow_link.write_json(link | {"run_ids": [*run_ids, self.run.info.run_id]})


def _digest(rows: list[Row]) -> str:
    return fingerprint({"rows": json.dumps(rows, sort_keys=True).encode()})


def _points(rows: list[Row]) -> list[Point]:
    return [
        (metric_key(name), value, int(row["time"] * 1000), int(row["env_steps"]))
        for row in rows
        for name, value in row.items()
        if name not in ("env_steps", "time")
    ]


def _comparable(point: Point) -> tuple[str, int, float | None]:
    """Databases clamp infinities, and NaN equals nothing."""
    name, value, _, step = point
    return name, step, value if abs(value) < 1e308 else None
