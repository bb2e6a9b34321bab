"""Which spec file each name in an output belongs to, so that two files with one name never share an experiment."""

import functools
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from rl_service.spec.load import Options, load_experiments
from rl_service.spec.trial import Experiment, file_name
from rl_service.store.layout import reading
from rl_service.store.lineage import with_searched_points
from rl_service.store.location import Location
from rl_service.store.output import Shelf


def load_for(output: Location, specs: Sequence[str | os.PathLike[str]], options: Options) -> list[Experiment]:
    """The experiments under their names in this output, each `start_from.run` fixed to the snapshot it means now."""
    with reading(output):
        experiments = load_experiments(specs, replace(options, name_of=functools.partial(name_in, output)))
        shelf = Shelf(output)
        pinned = (replace(experiment, trials=list(map(shelf.pin, experiment.trials))) for experiment in experiments)
        return [with_searched_points(shelf, experiment) for experiment in pinned]


def name_in(output: Location, spec: Path) -> str:
    """The file's own name, unless another file has it. Then its folder's name is added."""
    longer = f"{spec.stem}-{file_name(spec.parent.name)}"
    free = None
    for name in itertools.chain([spec.stem, longer], (f"{longer}-{number}" for number in itertools.count(2))):
        claim = _claim(output, name).read_json()
        if claim and _is_same_spec(claim, output, spec):
            return name
        # The file that had it has been moved or deleted, most likely to become this one.
        if not free and not (claim and _owner(claim, output)):
            free = name
        if not claim and name != spec.stem:
            break
    return free or name


def claim_name(output: Location, experiment: Experiment) -> None:
    if experiment.path and _claim(output, experiment.name).read_json() != (places := _places(output, experiment.path)):
        _claim(output, experiment.name).write_json(places)


def spec_files(output: Location, names: Iterable[str]) -> dict[str, Path]:
    """The file of each of these experiments, if it is still there."""
    claims = {name: _claim(output, name).read_json() for name in sorted(names)}
    return {name: file for name, claim in claims.items() if claim and (file := _owner(claim, output))}


def describe_renaming(output: Location, experiment: Experiment) -> list[str]:
    if not experiment.path or experiment.name == experiment.path.stem:
        return []
    claim = _claim(output, experiment.path.stem).read_json({})
    other = claim.get("path", "another spec")
    return [f"The name '{experiment.path.stem}' belongs to {other} in this output, so this is '{experiment.name}'."]


def _claim(output: Location, name: str) -> Location:
    return output / ".specs" / f"{file_name(name)}.json"


def _places(output: Location, spec: Path) -> dict[str, str]:
    """From the output too, since the two are often moved or copied together."""
    # Each Ray job has a new copy of the working folder.
    is_uploaded = "runtime_resources" in spec.parts and spec.is_relative_to(Path.cwd())
    places = {"path": os.path.relpath(spec) if is_uploaded else str(spec)}
    is_beside = output.is_local and not is_uploaded
    return places | ({"from_output": os.path.relpath(spec, os.path.realpath(output.path))} if is_beside else {})


def _owner(claim: dict[str, str], output: Location) -> Path | None:
    files = [Path(os.path.realpath(output.path), claim["from_output"])] if "from_output" in claim else []
    return next((file for file in [*files, Path(claim["path"])] if os.path.isfile(file)), None)


def _is_same_spec(claim: dict[str, str], output: Location, spec: Path) -> bool:
    """The same file, or an exact copy of it and of the files that it names."""
    owner = _owner(claim, output)
    if owner is None:
        return False
    if owner.samefile(spec) or claim["path"] == str(spec):
        return True
    named = {spec.name, *re.findall(r"[\w./-]+\.\w+", spec.read_text(errors="replace"))}
    return all(_contents(owner.parent / name) == _contents(spec.parent / name) for name in named)


def _contents(file: Path) -> bytes | None:
    return file.read_bytes() if os.path.isfile(file) else None
