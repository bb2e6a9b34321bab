"""Final values against one setting of the grid."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from rl_service.errors import suggest
from rl_service.report.drawing import Drawing, add_legend, colour, literal, panels, plottable
from rl_service.report.results import Arm, NoData, Results
from rl_service.spec.figures import SweepFigure

_SPAN_FOR_LOG_AXIS = 20
_MOST_TICKS = 7


def draw_sweep(settings: SweepFigure, results: Results, arms: list[Arm]) -> Drawing:
    results.require(settings.metric)
    path = settings.sweep
    swept = {name for arm in arms for name in arm.trial.point}
    if path not in swept:
        raise NoData(f"no grid varies '{path}'. {suggest(path, swept)}")
    lines: dict[str, list[tuple[bool, dict[str, Any]]]] = defaultdict(list)
    for arm in arms:
        if estimate := arm.estimate(settings.metric):
            point = arm.trial.point
            name = replace(arm.trial, point={key: value for key, value in point.items() if key != path}).arm
            row = {"line": name, path: point.get(path), "mean": estimate.mean, "stderr": estimate.stderr}
            lines[settings.shown_name(arm.trial.variant, name)].append(
                (path in point, row | {"seeds": len(arm.values(settings.metric))})
            )
    if not lines:
        raise NoData("none of its trials has finished")

    figure, [axis] = panels(1)
    position = _lay_out(axis, [arm.trial.point[path] for arm in arms if path in arm.trial.point])
    handles: dict[str, Any] = {}
    for index, (name, entries) in enumerate(lines.items()):
        if not entries[0][0]:
            handles[name] = axis.axhline(entries[0][1]["mean"], color=colour(index), linestyle="--", linewidth=1.2)
            continue
        x, mean, stderr = np.array(sorted((position[str(r[path])], r["mean"], r["stderr"]) for _, r in entries)).T
        style: dict[str, Any] = {"color": colour(index), "marker": "osD^"[index % 4], "markersize": 3.5, "capsize": 2}
        handles[name] = axis.errorbar(x, plottable(mean), plottable(stderr), elinewidth=0.9, **style)
    axis.set(xlabel=literal(path), ylabel=literal(settings.metric), yscale="log" if settings.log_y else "linear")
    add_legend(figure, handles)
    caption = "Final means over finished seeds, with bars of one standard error."
    counts = [(arm, len(arm.values(settings.metric))) for arm in arms]
    if partial := [f"{arm.name} ({n} of {len(arm.results)} seeds)" for arm, n in counts if n < len(arm.results)]:
        caption += f" Some seeds are left out: {', '.join(partial[:10])}{', ...' if len(partial) > 10 else '.'}"
    data = pd.DataFrame([row for entries in lines.values() for _, row in entries])
    return Drawing(f"{settings.metric} against {path}", caption, data, figure, [axis])


def _lay_out(axis: Axes, values: list[Any]) -> dict[str, float]:
    """Sets up the x axis, and returns where each value lies on it, by its text."""
    by_text = {str(value): value for value in values}
    if not all(type(value) in (int, float) for value in values):
        axis.set_xticks(range(len(by_text)), list(map(literal, by_text)))
        return {name: index for index, name in enumerate(by_text)}
    if min(values) > 0 and max(values) / min(values) >= _SPAN_FOR_LOG_AXIS:
        axis.set_xscale("log", base=2 if all(np.log2(value) % 1 == 0 for value in values) else 10)
    if len(by_text) <= _MOST_TICKS and axis.get_xscale() == "log":
        axis.set_xticks(list(by_text.values()), [f"{value:.3g}" for value in by_text.values()])
        axis.set_xticks([], minor=True)
    return by_text
