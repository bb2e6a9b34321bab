"""Which MLflow store to use, and a client for it."""

import logging
import os
import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

from rl_service.credentials import redact
from rl_service.errors import InputError
from rl_service.store.location import Location
from rl_service.tracking import database

_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")


@dataclass(frozen=True)
class Tracking:
    uri: str
    output: Location
    copied_from: str | None = None
    """The read-only SQLite file that this store stands in for."""

    @classmethod
    def resolve(cls, given: str | None, output: Location) -> Tracking:
        uri = given or os.environ.get("MLFLOW_TRACKING_URI")
        if not uri:
            if not output.is_local:
                raise InputError(f"the output {output} is no local folder, so give --tracking-uri")
            return cls(f"sqlite:///{quote(output.path)}/mlflow.db", output)
        if uri.startswith("sqlite:///"):
            uri = f"sqlite:///{os.path.abspath(uri.removeprefix('sqlite:///'))}"
        elif uri.startswith("databricks"):
            raise InputError(
                "Databricks cannot be the tracking store, since it names experiments by paths in a workspace. "
                "Give an MLflow server or a database as --tracking-uri, or unset MLFLOW_TRACKING_URI."
            )
        elif uri.startswith(_DATABASES):
            if not output.is_local:
                raise InputError(f"with a bucket as the output, put an MLflow server in front of {redact(uri)}")
            database.check_driver(uri)
        elif not uri.startswith(("http://", "https://")):
            raise InputError(f"the tracking URI {redact(uri)} should start with http://, sqlite:/// or postgresql://")
        return cls(uri, output)

    def __str__(self) -> str:
        return redact(self.uri)

    __repr__ = __str__

    @property
    def is_server(self) -> bool:
        return not self.uri.startswith(_DATABASES)

    @property
    def sqlite_file(self) -> str | None:
        return unquote(self.uri.removeprefix("sqlite:///")) if self.uri.startswith("sqlite:///") else None

    @property
    def is_inside_output(self) -> bool:
        """Such a store moves with the output, so all that it holds is that output's, wherever it was written."""
        if not self.sqlite_file or not self.output.is_local:
            return False
        file = os.path.realpath(self.copied_from or self.sqlite_file)
        return file.startswith(os.path.join(os.path.realpath(self.output.path), ""))

    @property
    def artifact_root(self) -> str:
        """For a database. Never in a bucket, which MLflow would reach by other settings than ours."""
        folder = self.output.path if self.output.is_local else os.path.dirname(str(self.sqlite_file))
        return f"{folder}/{database.ARTIFACTS}"

    def client(self) -> Any:
        # By default a dead server holds each call for minutes. The mirror retries by itself.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "15")
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        if not self.is_server:
            # Where a new database keeps its Default experiment. Otherwise ./mlruns appears.
            os.environ["_MLFLOW_SERVER_ARTIFACT_ROOT"] = self.artifact_root
        from mlflow import MlflowClient

        for name in ("alembic", "mlflow", "mlflow.store.db.utils"):
            logging.getLogger(name).setLevel(logging.ERROR)
        if self.sqlite_file and not os.path.exists(self.sqlite_file):
            database.create_sqlite(self.sqlite_file)
        client = MlflowClient(self.uri)
        if not self.is_server:
            # A database that other outputs share keeps their paths, but for files that have plainly moved here.
            belongs = (lambda *_: True) if self.is_inside_output else _has_moved
            database.move_artifacts(self.uri, self.artifact_root, belongs)
        return client

    def lock(self) -> AbstractContextManager[Any]:
        """`tune`, `report` and `ui` may write to one database at once, and must not each create the same run."""
        if self.is_server:
            return nullcontext()
        from filelock import FileLock

        return FileLock(f"{os.path.dirname(self.sqlite_file) if self.sqlite_file else self.output.path}/.mlflow.lock")

    def experiment_id(self, client: Any, name: str, description: str = "") -> str:
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            # A server decides for itself where artifacts go.
            artifacts = None if self.is_server else self.artifact_root
            identifier = client.create_experiment(name, artifact_location=artifacts)
        else:
            identifier = experiment.experiment_id
            if experiment.lifecycle_stage == "deleted":
                client.restore_experiment(identifier)
        # Without the kind, the dashboard opens on its pages for language models.
        client.set_experiment_tag(identifier, "mlflow.experimentKind", "custom_model_development")
        if description:
            client.set_experiment_tag(identifier, "mlflow.note.content", _as_markdown(redact(description))[:5000])
        return identifier

    def create_run(self, client: Any, experiment_id: str, name: str, started: float, tags: dict[str, str]) -> Any:
        """Its artifacts go into this output, even if another output made the experiment."""
        run = client.create_run(experiment_id, int(started * 1000), tags, name)
        if self.is_server or run.info.artifact_uri.startswith(f"{self.artifact_root}/"):
            return run
        database.move_artifacts(self.uri, self.artifact_root, lambda old, _: old == run.info.artifact_uri)
        return client.get_run(run.info.run_id)

    def may_claim(self, run: Any, folder: Location) -> bool:
        """Whether the run is that folder's, or was before a move. A copy leaves the original's run alone."""
        written_for = run.data.tags.get("folder", str(folder))
        if self.is_inside_output or written_for == str(folder):
            return True
        if "://" in written_for:
            return False
        return not os.path.exists(written_for) or (folder.is_local and _is_same(written_for, folder.path))


def runs_page(server: str, experiment_id: str | None) -> str:
    """Left to itself, MLflow opens on its pages for language models."""
    page = f"experiments/{experiment_id}/runs" if experiment_id else "experiments"
    return f"{server.rstrip('/')}/#/{page}?workflowType=machine_learning"


def brief(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(redact(str(error)).split()):.200}"


def _has_moved(old: str, new: str) -> bool:
    return os.path.exists(new) and not os.path.exists(old)


def _is_same(path: str, other: str) -> bool:
    return os.path.realpath(path) == os.path.realpath(other)


def _as_markdown(text: str) -> str:
    """The dashboard renders notes as Markdown with HTML, and a description is plain text."""
    return re.sub(r"[\\`*_\[\]<>&#~|!]|^\s*[-+=]", lambda mark: f"&#{ord(mark[0][-1])};", text, flags=re.MULTILINE)
