"""Where things lie in an output: OUTPUT/<spec>/<variant>-seed<N>-<identity>[-<repeat>]. Imports no torch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from rl_service.credentials import redact
from rl_service.errors import InputError, suggest
from rl_service.store.folder import TrialFolder
from rl_service.store.location import Location

DEFAULT_OUTPUT = "rl_results"


def output_location(given: str | os.PathLike[str] | None) -> Location:
    return Location.of(given or os.environ.get("RL_SERVICE_OUTPUT") or DEFAULT_OUTPUT)


def experiment_name(spec: str, smoke: bool) -> str:
    return f"{spec}.smoke" if smoke else spec


def folders_in(root: Location) -> list[TrialFolder]:
    return [folder for folder in map(TrialFolder, root.children()) if folder.exists()]


def all_folders(output: Location) -> list[TrialFolder]:
    return [folder for root in output.children() for folder in folders_in(root)]


def find_run(output: Location, run: str | os.PathLike[str]) -> TrialFolder:
    """`run` is a trial's folder, an MLflow run id, or a unique prefix of one."""
    run = os.fspath(run)
    if run and (folder := TrialFolder(Location.of(run))).exists():
        return folder
    runs = {run_id: folder for folder in all_folders(output) for run_id in folder.run_ids()}
    matches = [run_id for run_id in runs if run and run_id.startswith(run.lower())]
    if len(matches) == 1:
        return runs[matches[0]]
    choices = [f"{i[:8]} ({runs[i].record()['spec']}: {runs[i].record()['name']})" for i in (matches or runs)]
    problem = "matches several runs" if matches else f"is no trial's folder, and no run in {output}"
    raise InputError(redact(f"'{run}' {problem}. {suggest('', choices)}"))


@contextmanager
def reading(output: Location) -> Iterator[None]:
    """Tells an output that cannot be read as bad input."""
    try:
        yield
    except OSError as error:
        raise InputError(redact(f"cannot read the output {output}: {error.strerror or error}")) from None
