"""Makes the files of an MLflow run equal to ours, and leaves alone those that someone else put there."""

import hashlib
import json
import tempfile
from pathlib import Path
from typing import Any

# What a run may hold of ours if it has no tag to say so.
_UNLISTED = '["error.txt"]'


def fingerprint(files: dict[str, bytes]) -> str:
    return hashlib.sha256(b"".join(name.encode() + files[name] for name in sorted(files))).hexdigest()[:12]


def send_files(client: Any, run: Any, files: dict[str, bytes]) -> None:
    from mlflow.entities import RunTag
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    # The client remembers a run's artifact path by its id alone, which an output and its copy have in common.
    repository = get_artifact_repository(run.info.artifact_uri, tracking_uri=client.tracking_uri)
    present = {file.path for file in repository.list_artifacts()}
    contents = fingerprint(files)
    if run.data.tags.get("mirrored.contents") == contents and present >= set(files):
        return
    for name in present.intersection(json.loads(run.data.tags.get("mirrored.files", _UNLISTED))).difference(files):
        repository.delete_artifacts(name)
    with tempfile.TemporaryDirectory() as staging:
        for name, data in files.items():
            Path(staging, name).write_bytes(data)
        repository.log_artifacts(staging)
    tags = [RunTag("mirrored.files", json.dumps(sorted(files))), RunTag("mirrored.contents", contents)]
    client.log_batch(run.info.run_id, tags=tags)
