"""`rl-service compare`: one figure and one table for the arms of several specs, or for single runs."""

import math
from dataclasses import replace
from typing import Any

import pandas as pd

from rl_service.errors import InputError, suggest
from rl_service.report import tables
from rl_service.report.across_envs import Bounds, Summary, draw_summary, has_all_values, summarize
from rl_service.report.contrast import differing_settings, methods_of, tasks_of
from rl_service.report.curves import MOST_ARMS, draw_band, mean_curve
from rl_service.report.drawing import Drawing, add_legend, colour, literal, mark_steps, panels, paper_style
from rl_service.report.outcomes import solved_count
from rl_service.report.page import Report, Section, render_page, table_files
from rl_service.report.results import Arm, Results
from rl_service.report.text import Table

_MOST_SETTING_COLUMNS = 4
_MOST_ENVS_DRAWN = 11


def build_comparison(name: str, parts: list[Results], metric: str | None, bounds: Bounds) -> Report:
    arms = _named_arms(parts)
    metric = _choose_metric(parts, metric)
    lower_is_better = any(tables.lower_is_better(part, metric) for part in parts)
    tasks, notes = tasks_of(arms), [note for part in parts for note in part.caveats]
    for task in bounds.keys() - set(tasks):
        raise InputError(f"--bounds: no arm was evaluated in '{task}'. {suggest(task, tasks)}")
    found = {"comparison": _final_table(arms, metric)}
    summary, labels = None, [arm.name for arm in arms]
    if len(set(tasks)) > 1:
        methods = methods_of(arms, tasks)
        method_of = {id(arm): method for method, its_arms in methods.items() for arm in its_arms.values()}
        labels = [method_of.get(id(arm), arm.name) for arm in arms]
        whole = {m: own for m, own in methods.items() if all(has_all_values(arm, metric) for arm in own.values())}
        if whole:
            summary = summarize(whole, metric, lower_is_better, bounds)
            found, notes = found | summary.tables, notes + summary.notes
        if left_out := [arm.name for arm, label in zip(arms, labels, strict=True) if label not in whole]:
            notes.append(
                f"Left out of the scores across envs: {', '.join(left_out)}. A method needs a final {metric} for "
                "every seed in every env. Giving its variants one name marks them as one method."
            )
    elif bounds:
        raise InputError("--bounds has no effect, since only the scores of several envs are normalised")
    shown = list(summary.scores) if summary else []
    best_first = sorted(zip(arms, labels, strict=True), key=lambda pair: _badness(pair[0], metric, lower_is_better))
    shown = list(dict.fromkeys([*shown, *(label for _, label in best_first)]))[:MOST_ARMS]
    colours = {label: colour(index) for index, label in enumerate(sorted(shown, key=labels.index))}
    with paper_style():
        section = Section.of("figure", _draw(arms, tasks, labels, colours, metric, summary))
    printed = [table for table, _ in found.values()]
    page = render_page(name, notes=notes, sections=[section], tables=printed, arms=arms)
    text = "\n\n".join([*(table.as_text() for table in printed), *notes])
    return Report(page | section.files | table_files(found), text)


def _named_arms(parts: list[Results]) -> list[Arm]:
    arms = []
    for part in parts:
        spec = part.experiment.name
        for arm in part.arms:
            name = arm.name if len(parts) == 1 else spec if arm.name == "default" else f"{spec}: {arm.name}"
            arms.append(replace(arm, name=name))
    return arms


def _choose_metric(parts: list[Results], metric: str | None) -> str:
    """By default, the first that a spec cares about and all of them have."""
    logged = [part.metrics for part in parts if part.metrics]
    if metric:
        if not any(metric in names for names in logged):
            raise InputError(f"--metric: no trial has logged '{metric}'. {suggest(metric, set().union(*logged))}")
        return metric
    preferred = [name for part in parts for name in part.headline_metrics] + ["episode/task_return"]
    shared = next((name for name in preferred if logged and all(name in names for names in logged)), None)
    if shared is None:
        raise InputError("these have logged no headline metric in common. Name one with --metric.")
    return shared


def _badness(arm: Arm, metric: str, lower_is_better: bool) -> float:
    estimate = arm.estimate(metric)
    if estimate is None or math.isnan(estimate.mean):
        return math.inf
    return estimate.mean if lower_is_better else -estimate.mean


def _final_table(arms: list[Arm], metric: str) -> tuple[Table, pd.DataFrame]:
    finals, settings = tables.final_values(arms, [metric], keep_all=True), differing_settings(arms)
    [table] = tables.final_tables(finals, without=["each seed"])
    extra: list[dict[str, str]] = settings
    if len(settings[0]) > _MOST_SETTING_COLUMNS:
        extra = [{"settings that differ": ", ".join(f"{k}={v}" for k, v in own.items())} for own in settings]
    if any("eval/success" in result.series for arm in arms for result in arm.finished):
        extra = [{"solved": solved_count(arm)} | own for arm, own in zip(arms, extra, strict=True)]
    rows = [[*row, *own.values()] for row, own in zip(table.rows, extra, strict=True)]
    data = tables.with_seed_columns(finals).join(pd.DataFrame(settings))
    return Table(table.title, [*table.header, *extra[0]], rows), data


def _draw(
    arms: list[Arm], tasks: list[str], labels: list[str], colours: dict[str, str], metric: str, summary: Summary | None
) -> Drawing:
    drawn = list(dict.fromkeys(tasks))[:_MOST_ENVS_DRAWN]
    figure, axes = panels(len(drawn) + bool(summary))
    handles: dict[str, Any] = {}
    frames = []
    for arm, task, label in zip(arms, tasks, labels, strict=True):
        if curve := mean_curve(arm, metric):
            frames.append(pd.DataFrame({"metric": metric, "env": task, "arm": arm.name} | curve._asdict()))
            if task in drawn and label in colours:
                handles[label] = draw_band(axes[drawn.index(task)], curve, colours[label])
    if not handles:
        raise InputError(f"no trial that logged {metric} has finished, so there is nothing to compare yet")
    for axis, task in zip(axes, drawn, strict=False):
        axis.set(title=literal(f"{task:.50}"), xlabel="env steps", ylabel=literal(metric))
        mark_steps(axis)
    if summary:
        draw_summary(axes[-1], summary, colours)
    add_legend(figure, handles)
    caption = "Means over finished seeds, in bands of one standard error."
    caption += f" The best {len(colours)} of {len(set(labels))} are drawn." * (len(colours) < len(set(labels)))
    caption += f" The first {len(drawn)} of {len(set(tasks))} envs are drawn." * (len(drawn) < len(set(tasks)))
    return Drawing("Learning curves", caption, pd.concat(frames).astype({"env_steps": int}), figure)
