"""Which MLflow store to use, and a client for it."""

import logging
import os
import re
import shutil
import tempfile
import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

from rl_service.errors import InputError
from rl_service.store.location import Location, redact

_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")


@dataclass(frozen=True)
class Tracking:
    uri: str
    output: Location

    @classmethod
    def resolve(cls, given: str | None, output: Location) -> Tracking:
        uri = given or os.environ.get("MLFLOW_TRACKING_URI")
        if not uri:
            if not output.is_local:
                raise InputError(f"the output {output} is no local folder, so give --tracking-uri")
            return cls(f"sqlite:///{quote(output.path)}/mlflow.db", output)
        if uri.startswith("sqlite:///"):
            uri = f"sqlite:///{os.path.abspath(uri.removeprefix('sqlite:///'))}"
        elif not uri.startswith((*_DATABASES, "http://", "https://", "databricks")):
            raise InputError(f"the tracking URI {redact(uri)} should start with http://, sqlite:/// or postgresql://")
        elif uri.startswith(_DATABASES) and not output.is_local:
            raise InputError(f"with a bucket as the output, put an MLflow server in front of {redact(uri)}")
        return cls(uri, output)

    def __str__(self) -> str:
        return redact(self.uri)

    @property
    def is_server(self) -> bool:
        return not self.uri.startswith(_DATABASES)

    @property
    def sqlite_file(self) -> str | None:
        return unquote(self.uri.removeprefix("sqlite:///")) if self.uri.startswith("sqlite:///") else None

    @property
    def artifact_root(self) -> str:
        """For a database. Never in a bucket, which MLflow would reach by other settings than ours."""
        folder = self.output.path if self.output.is_local else os.path.dirname(str(self.sqlite_file))
        return f"{folder}/mlflow_artifacts"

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
            _create_database(self.sqlite_file)
        return MlflowClient(self.uri)

    def experiment_id(self, client: Any, name: str, description: str) -> str:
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
            client.set_experiment_tag(identifier, "mlflow.note.content", _as_markdown(description)[:5000])
        return identifier


def _as_markdown(text: str) -> str:
    """The dashboard renders notes as Markdown with HTML, and a description is plain text."""
    return re.sub(r"[\\`*_\[\]<>&#~|!]|^\s*[-+=]", lambda mark: f"&#{ord(mark[0][-1])};", text, flags=re.MULTILINE)


def _create_database(file: str) -> None:
    """MLflow takes seconds to lay out a new database, and one that was cut off half way never opens again."""
    from mlflow import MlflowClient

    os.makedirs(os.path.dirname(file), exist_ok=True)
    partial = f"{os.path.dirname(file)}/.partial-{uuid.uuid4().hex}"
    with tempfile.TemporaryDirectory() as scratch:
        MlflowClient(f"sqlite:///{quote(scratch)}/mlflow.db")
        shutil.copyfile(f"{scratch}/mlflow.db", partial)
    try:
        # Unlike a rename, this never replaces the database of a launch that was quicker.
        os.link(partial, file)
    except OSError:
        if not os.path.exists(file):
            os.rename(partial, file)
    with suppress(FileNotFoundError):
        os.remove(partial)
