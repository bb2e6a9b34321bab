"""Writes the best point of a search as a spec, to be confirmed on seeds that had no part in choosing it."""

import math
import shlex
from typing import Any

from rl_service import plugins
from rl_service.errors import InputError
from rl_service.report import text
from rl_service.report.results import Arm, Results
from rl_service.report.tables import rank
from rl_service.settings import Settings
from rl_service.spec.document import dump
from rl_service.spec.figures import SweepFigure
from rl_service.spec.load import spec_file
from rl_service.spec.trial import Experiment, Trial, file_name
from rl_service.store.layout import output_location
from rl_service.store.location import Location


def write_best_spec(results: Results, output: Location) -> str:
    """Returns what to tell the user. Variants that were not searched come along, as the controls."""
    experiment, lines = results.experiment, []
    assert experiment.overview.search
    metric = experiment.overview.search.metric
    if metric not in results.metrics:
        return f"The search has no best point, since no trial has logged its metric, '{metric}'."
    chosen: dict[str, Arm] = {}
    for variant, arms in results.variants.items():
        if variant in experiment.spaces:
            best = rank(results, arms)[0]
            estimate = best.estimate(metric)
            if not estimate or len(best.values(metric)) < len(best.results) or math.isnan(estimate.mean):
                return f"The search of {variant} has no best point yet, since none has finished on all its seeds."
            lines.append(f"Best of {len(arms)} points: {best.name}, with {metric} {text.with_stderr(*estimate[:2])}.")
            chosen[variant] = best
        elif len(arms) == 1:
            chosen[variant] = arms[0]
    name = file_name(experiment.name)
    file = output / "searches" / name / f"{name}_best.yaml"
    try:
        for arm in chosen.values():
            for inner, contents in arm.trial.files.items():
                if inner == plugins.stored_name(inner) and not inner.startswith(f"{plugins.OUTSIDE}/"):
                    (file.parent / inner).write_bytes(contents)
        file.write_bytes(dump(_document(results, chosen), compact=True).encode())
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror or error}") from error
    lines.append("That score was selected, so it flatters the point. Confirm it on fresh seeds:")
    is_default = output.is_local and str(output) == str(output_location(None))
    command = ["rl-service", "tune", str(file), *([] if is_default else ["--output", str(output)])]
    lines.append(f"  {shlex.join(command)}" if output.is_local else f"  download {file.parent}, and tune {file.name}")
    return "\n".join(lines)


def _document(results: Results, chosen: dict[str, Arm]) -> dict[str, Any]:
    experiment, first_fresh = results.experiment, max(result.trial.seed for result in results.trials) + 1
    variants = {
        variant: _settings(arm.trial, experiment) | {"seeds": [*range(first_fresh, first_fresh + len(arm.results))]}
        for variant, arm in chosen.items()
    }
    first = next(iter(variants.values()))
    shared = {key: value for key, value in first.items() if all(own.get(key) == value for own in variants.values())}
    document = {"description": f"The best point of the search {experiment.name}, on fresh seeds."} | shared
    if list(variants) != ["default"]:
        document["variants"] = {v: {k: own[k] for k in own if k not in shared} for v, own in variants.items()}
    claims = [claim for claim in experiment.overview.claims if not claim.where]
    figures = [figure for figure in experiment.overview.figures if not isinstance(figure, SweepFigure)]
    sections: dict[str, list[Any]] = {"claims": claims, "figures": figures}
    for section, entries in sections.items():
        if kept := [_as_given(entry) for entry in entries if _names_only(entry, list(variants))]:
            document[section] = kept
    return document


def _settings(trial: Trial, experiment: Experiment) -> dict[str, Any]:
    settings = _as_given(trial.settings)
    if "rewards" in settings:
        rewards = trial.settings.reward_settings()
        settings["rewards"] = {name: reward.as_data(exclude_defaults=True) for name, reward in rewards.items()}
    start = trial.settings.start_from
    if start and start.spec and experiment.path and (source := spec_file(experiment.path.parent / start.spec)):
        settings["start_from"]["spec"] = str(source)
    return settings


def _as_given(settings: Settings) -> dict[str, Any]:
    """Without what was left to its default. From the settings and not the spec's text, which may hold credentials."""
    data = settings.as_data()
    given = {name: getattr(settings, name) for name in data if name in settings.model_fields_set}
    return {name: _as_given(value) if isinstance(value, Settings) else data[name] for name, value in given.items()}


def _names_only(entry: Any, variants: list[str]) -> bool:
    try:
        entry.check_variants(variants)
    except InputError:
        return False
    return True
