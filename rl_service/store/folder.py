"""One trial's folder: its resolved spec, plug-in files, status and metrics."""

import functools
import io
import json
import os
import subprocess
import time
import uuid
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from rl_service import plugins
from rl_service.credentials import redact
from rl_service.errors import InputError
from rl_service.spec.document import dump, parse, plain
from rl_service.store.location import Location

# Settings import torch, which `status` must not wait for.
if TYPE_CHECKING:
    from rl_service.spec.trial import Trial

FORMAT = 2
"""Of the folder and all that is in it. format1.py is the migration from 1."""
_FIELDS = ("spec", "variant", "seed", "point", "smoke", "recipe", "inputs")
_PACKAGES = ("rl-service", "ray", "torch", "gymnasium", "numpy", "mujoco", "vizdoom", "ale-py", "mlflow")

type Row = dict[str, float]
"""`env_steps`, `time` in Unix seconds, and the metrics logged at that step."""
type State = Literal["waiting", "running", "interrupted", "failed", "stopped early", "finished"]


@dataclass(frozen=True)
class Status:
    CHANGEABLE: ClassVar = ("stop", "evaluation", "checkpoints")
    """The sections that may change between runs of one trial."""

    state: State = "waiting"
    env_steps: int = 0
    error: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    """Those sections, as of the latest run."""
    earlier_ends: dict[str, int] = field(default_factory=dict)
    """The env steps at which runs with other values of `stop.episodes` finished."""

    def episode_ends(self) -> dict[str, int]:
        episodes = self.settings.get("stop", {}).get("episodes")
        return self.earlier_ends | ({str(episodes): self.env_steps} if episodes and self.state == "finished" else {})


@dataclass(frozen=True)
class Descent:
    """How a new folder relates to the others of its trial."""

    generation: int = 1
    """`--fresh` starts the next one, and only the latest is ever used."""
    parent: str | None = None
    """The folder whose training it takes over, to evaluate it in another way."""


@dataclass(frozen=True)
class TrialFolder:
    root: Location
    descent: Descent = field(default=Descent(), compare=False)
    """For `create`."""

    def create(self, trial: Trial) -> None:
        created = {"uid": uuid.uuid4().hex, "created": time.time()}
        self._write_record(trial, created | asdict(self.descent) | _provenance())

    def upgrade(self, trial: Trial) -> None:
        """Records what an earlier format left out. `trial` must be the one that the folder was found for."""
        if (record := self.record())["format"] < FORMAT:
            latest = {name: record["settings"][name] for name in Status.CHANGEABLE}
            plugins.activate(trial.files)
            settings = trial.settings.model_validate(trial.settings.as_data() | latest)
            self._write_record(replace(trial, settings=settings), record)

    def _write_record(self, trial: Trial, record: dict[str, Any]) -> None:
        for name, data in trial.files.items():
            (self.root / "files" / plugins.stored_name(name)).write_bytes(data)
        self.write_spec(trial)
        settings = _storable(trial)
        record = record | {name: getattr(trial, name) for name in (*_FIELDS, "identity", "name")}
        # JSON has no integer keys or tuples, so the settings are kept as YAML too.
        record |= {"format": FORMAT, "files": list(trial.files), "settings": settings, "yaml": dump(settings)}
        # Last, because this file is what makes the folder a trial's.
        (self.root / "trial.json").write_json(record)

    def write_spec(self, trial: Trial) -> None:
        """A spec that runs this one trial, from where it lies."""
        resolved: dict[str, Any] = _storable(trial) | {"seeds": [trial.seed]}
        if start := (self.root / "start" / "source.json").read_json():
            resolved["start_from"] = start | {"critics": resolved["start_from"]["critics"]}
        (self.root / "spec.yaml").write_bytes(dump(resolved).encode())

    def note_source(self, source: TrialFolder, step: int) -> None:
        """Which snapshot the trial starts from. Within one output, the two may be moved together."""
        is_near = self.root.is_local and source.root.path.startswith(f"{self.root.parent.parent.path}/")
        run = os.path.relpath(source.root.path, self.root.path) if is_near else str(source.root)
        (self.root / "start" / "source.json").write_json({"run": run, "step": step})

    def source(self) -> TrialFolder | None:
        """The folder that it took its first weights from, which may be gone."""
        if not (run := (self.root / "start" / "source.json").read_json({}).get("run")):
            return None
        if "://" in run:
            return TrialFolder(self.root.at(run.partition("://")[2]))
        return TrialFolder(Location.of(os.path.join(self.root.path, run)))

    def parent(self) -> TrialFolder | None:
        name = self.record()["parent"]
        return TrialFolder(self.root.parent / name) if name else None

    def exists(self) -> bool:
        return (self.root / "trial.json").exists()

    def record(self) -> dict[str, Any]:
        record = (self.root / "trial.json").read_json()
        if record is None:
            raise InputError(f"{self.root} is not a trial's folder")
        if record["format"] > FORMAT:
            raise InputError(f"{self.root} was written by a newer rl-service, in format {record['format']}")
        return _from_format_1(record, self.status().settings, self.root.name) if record["format"] == 1 else record

    def files(self) -> plugins.Bundle:
        return {name: (self.root / "files" / plugins.stored_name(name)).read_bytes() for name in self.record()["files"]}

    def trial(self) -> Trial:
        """The trial as it last ran. This imports, afresh, the plug-ins that the folder holds."""
        from rl_service.spec.model import TrialSettings
        from rl_service.spec.trial import Trial
        from rl_service.store import format1

        record, files = self.record(), self.files()
        plugins.activate({})
        plugins.activate(files)
        stored, latest = format1.without_waves(stored_settings(record)), self.status().settings
        # The evaluation's env never changes within a folder, and only the record has it exactly.
        evaluation = latest.get("evaluation", stored["evaluation"]) | {"env": stored["evaluation"].get("env")}
        settings = TrialSettings.model_validate(stored | latest | {"evaluation": evaluation})
        settings = settings if "yaml" in record else format1.as_trained(settings)
        return Trial(settings=settings, files=files, **{name: record[name] for name in _FIELDS})

    def status(self) -> Status:
        return Status(**(self.root / "status.json").read_json({}))

    def set_state(self, trial: Trial, state: State, env_steps: int | None = None, error: str = "") -> None:
        earlier = self.status()
        steps = earlier.env_steps if env_steps is None else env_steps
        settings = trial.settings.model_dump(mode="json", include=set(Status.CHANGEABLE))
        status = Status(state, steps, redact(error), settings, earlier.episode_ends())
        (self.root / "status.json").write_json(asdict(status))

    def superseded(self) -> str | None:
        """Why the latest launch of its spec set it aside. Earlier releases noted only that they had."""
        if (note := self._superseded_note.read_json()) is not None:
            return note["reason"]
        return "an earlier launch set it aside" if self.mlflow_link.read_json({}).get("superseded") else None

    def set_superseded(self, reason: str | None) -> None:
        if reason != self.superseded():
            self._superseded_note.write_json({"reason": reason})

    @property
    def _superseded_note(self) -> Location:
        return self.root / "superseded.json"

    def delete(self) -> None:
        """In such an order that what an interruption leaves is an unfinished trial, which can be deleted again."""
        for name in ("status.json", "metrics.jsonl", "checkpoints/manifest.json"):
            (self.root / name).delete()
        for name in ("checkpoints", "snapshots", "arrays", "earlier_arrays", "artifacts"):
            (self.root / name).delete_folder()
        self.root.delete_folder()

    def rows(self) -> list[Row]:
        """In order of env steps, each step once."""
        try:
            lines = (self.root / "metrics.jsonl").read_bytes().splitlines()
        except FileNotFoundError:
            return []
        return json.loads(b"[" + b",".join(lines) + b"]")

    def write_rows(self, rows: list[Row]) -> None:
        """Whole, because a bucket cannot append."""
        (self.root / "metrics.jsonl").write_bytes("".join(json.dumps(row) + "\n" for row in rows).encode())

    @property
    def artifacts(self) -> Location:
        """Files for people, such as videos. Each is copied to the trial's MLflow run."""
        return self.root / "artifacts"

    @property
    def printed(self) -> Location:
        return self.artifacts / "output.txt"

    @property
    def choices(self) -> Location:
        """A JSON file of metrics that say what rewards chose before training, such as the best skill."""
        return self.root / "choices.json"

    def write_arrays(self, name: str, arrays: dict[str, Any]) -> None:
        """Data for a figure that is no curve of metrics. docs/reports.md lists the kinds."""
        with (self.root / "arrays" / f"{name}.npz").create() as stream:
            np.savez_compressed(stream, allow_pickle=False, **arrays)

    def keep_arrays(self, env_steps: int) -> None:
        """Copies them as they are now, for a report at this budget after the trial has gone on."""
        for file in (self.root / "arrays").children():
            (self._arrays_at(env_steps) / file.name).write_bytes(file.read_bytes())

    def _arrays_at(self, env_steps: int) -> Location:
        return self.root / "earlier_arrays" / f"{env_steps:012d}"

    def arrays(self, env_steps: int | None = None) -> dict[str, dict[str, np.ndarray]]:
        """The latest, or those that were kept at a step."""
        files = (self.root / "arrays" if env_steps is None else self._arrays_at(env_steps)).children()
        return {file.name.removesuffix(".npz"): dict(np.load(io.BytesIO(file.read_bytes()))) for file in files}

    @property
    def mlflow_link(self) -> Location:
        """A JSON file with the trial's `run_ids`, one per store, so that a run can be found without asking MLflow."""
        return self.root / "mlflow.json"

    def run_ids(self) -> list[str]:
        return self.mlflow_link.read_json({}).get("run_ids", [])


def stored_settings(record: dict[str, Any]) -> dict[str, Any]:
    settings = plain(parse(record["yaml"], "trial.json")) if "yaml" in record else record["settings"]
    if "normalize_advantages" in settings["algorithm"]:
        # PPO and TRPO had no such setting in release 0.1.
        return settings | {"algorithm": {"normalize_values": False} | settings["algorithm"]}
    return settings


def latest_values(rows: list[Row]) -> Row:
    return {name: value for row in rows for name, value in row.items()}


def training_seconds(rows: list[Row]) -> float:
    """Each stage's time is a running total that checkpoints keep, so neither a queue nor a pause counts."""
    totals = {name: value for name, value in latest_values(rows).items() if name.startswith("perf/")}
    return sum(value for name, value in totals.items() if name.endswith("_s") and not name.endswith("_per_s"))


def _from_format_1(record: dict[str, Any], latest_settings: dict[str, Any], folder_name: str) -> dict[str, Any]:
    """Adds the entries of format 2 that need no spec. `latest_settings` are those of status.json."""
    suffix = folder_name.rpartition("-")[2]
    # Only --fresh made further folders.
    generation = int(suffix) if suffix.isdigit() and len(suffix) < 12 else 1
    settings = record["settings"] | latest_settings
    # One folder could hold values from several ways of evaluating.
    added = {"first_evaluation": record["settings"]["evaluation"], "settings": settings, "generation": generation}
    return record | added | {"parent": None, "inputs": {}, "recipe": {}}


def _storable(trial: Trial) -> dict[str, Any]:
    settings = trial.settings.as_data()
    if (start := settings["start_from"]) and start["run"]:
        start["run"] = redact(start["run"])
    return settings


@functools.cache
def _provenance() -> dict[str, Any]:
    describe = "git describe --always --dirty --abbrev=40 --exclude='*'"
    commit = subprocess.run(describe, shell=True, capture_output=True, text=True).stdout.strip()
    return {"git_commit": commit, "versions": {package: version(package) for package in _PACKAGES}}
