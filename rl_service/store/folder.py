"""One trial's folder: its resolved spec, plug-in files, status and metrics."""

import functools
import io
import json
import subprocess
import time
import uuid
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from typing import Any, ClassVar, Literal

import numpy as np
import yaml

from rl_service import plugins
from rl_service.errors import InputError
from rl_service.spec.model import TrialSettings
from rl_service.spec.trial import Trial
from rl_service.store.location import Location, redact

FORMAT = 1
"""Of the folder and all that is in it. Raising it needs a migration."""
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

    def completes(self, trial: Trial) -> bool:
        """Whether nothing is left to do, at the trial's present budget."""
        stop, episodes = trial.settings.stop, self.settings.get("stop", {}).get("episodes") or 0
        reached = self.env_steps >= stop.env_steps if stop.env_steps else episodes >= (stop.episodes or 0)
        return self.state == "stopped early" or (self.state == "finished" and reached)


@dataclass(frozen=True)
class TrialFolder:
    root: Location

    def create(self, trial: Trial) -> None:
        for name, data in trial.files.items():
            (self.root / "files" / plugins.stored_name(name)).write_bytes(data)
        self.write_spec(trial)
        record = {name: getattr(trial, name) for name in ("spec", "variant", "seed", "point", "identity", "smoke")}
        record |= {"format": FORMAT, "uid": uuid.uuid4().hex, "created": time.time(), "name": trial.name}
        record |= {"files": list(trial.files), "settings": trial.settings.model_dump(mode="json")}
        # Last, because this file is what makes the folder a trial's.
        (self.root / "trial.json").write_json(record | _provenance())

    def write_spec(self, trial: Trial) -> None:
        """A spec that runs this one trial."""
        resolved = trial.settings.model_dump(mode="json") | {"seeds": [trial.seed]}
        (self.root / "spec.yaml").write_bytes(yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True).encode())

    def exists(self) -> bool:
        return (self.root / "trial.json").exists()

    def record(self) -> dict[str, Any]:
        record = (self.root / "trial.json").read_json()
        if record is None:
            raise InputError(f"{self.root} is not a trial's folder")
        if record["format"] > FORMAT:
            raise InputError(f"{self.root} was written by a newer rl-service, in format {record['format']}")
        return record

    def trial(self) -> Trial:
        """The trial as it last ran. This imports the plug-ins that the folder holds."""
        record = self.record()
        files = {name: (self.root / "files" / plugins.stored_name(name)).read_bytes() for name in record["files"]}
        plugins.activate(files)
        settings = TrialSettings.model_validate(record["settings"] | self.status().settings)
        fields = {name: record[name] for name in ("spec", "variant", "seed", "point", "identity", "smoke")}
        return Trial(settings=settings, files=files, **fields)

    def status(self) -> Status:
        return Status(**(self.root / "status.json").read_json({}))

    def set_state(self, trial: Trial, state: State, env_steps: int | None = None, error: str = "") -> None:
        steps = self.status().env_steps if env_steps is None else env_steps
        settings = trial.settings.model_dump(mode="json", include=set(Status.CHANGEABLE))
        (self.root / "status.json").write_json(asdict(Status(state, steps, redact(error), settings)))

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

    def write_arrays(self, name: str, arrays: dict[str, Any]) -> None:
        """Data for a figure that is no curve of metrics. docs/specs.md lists the kinds."""
        with (self.root / "arrays" / f"{name}.npz").create() as stream:
            np.savez_compressed(stream, allow_pickle=False, **arrays)

    def arrays(self) -> dict[str, dict[str, np.ndarray]]:
        files = (self.root / "arrays").children()
        return {file.name.removesuffix(".npz"): dict(np.load(io.BytesIO(file.read_bytes()))) for file in files}

    @property
    def mlflow_link(self) -> Location:
        """A JSON file with the trial's `run_ids`, one per store, so that a run can be found without asking MLflow."""
        return self.root / "mlflow.json"


@functools.cache
def _provenance() -> dict[str, Any]:
    describe = "git describe --always --dirty --abbrev=40 --exclude='*'"
    commit = subprocess.run(describe, shell=True, capture_output=True, text=True).stdout.strip()
    return {"git_commit": commit, "versions": {package: version(package) for package in _PACKAGES}}
