"""Arrays that trials stored, in one panel for each arm: lines, paths or a map of counts."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from rl_service.errors import suggest
from rl_service.report.drawing import Drawing, add_legend, colour, literal, mark_steps, panels, plottable
from rl_service.report.results import Arm, NoData, Results
from rl_service.rollout.coverage import KEPT_CELLS
from rl_service.spec.figures import ArraysFigure, FigureSettings, MapFigure

type Stored = dict[str, np.ndarray]
type Painter = Callable[[Figure, list[Axes], list[list[Stored]]], list[pd.DataFrame]]
_MOST_PANELS = 12
_MOST_BINS = 40
_MOST_IN_A_LEGEND = 10


def draw_arrays(settings: ArraysFigure, results: Results, arms: list[Arm]) -> Drawing:
    return _draw_stored(settings, settings.arrays, arms, _KINDS)


def draw_map(settings: MapFigure, results: Results, arms: list[Arm]) -> Drawing:
    caption = (
        "Steps in training, summed over finished seeds. Grey cells have none. "
        f"Past {KEPT_CELLS:,} states, a trial keeps only an even sample of them."
    )
    drawing = _draw_stored(settings, "cells", arms, {"cells": (functools.partial(_draw_cells, settings.map), caption)})
    return replace(drawing, title="Where the agent has been")


def _draw_stored(
    settings: FigureSettings, name: str, arms: list[Arm], kinds: dict[str, tuple[Painter, str]]
) -> Drawing:
    names, stored = set(), {}
    for arm in arms:
        everything = [result.arrays() for result in arm.finished]
        names |= {key for arrays in everything for key in arrays}
        if seeds := [arrays[name] for arrays in everything if name in arrays]:
            stored[settings.shown_name(arm.trial.variant, arm.label)] = seeds
    if not stored:
        raise NoData(f"no finished trial has stored '{name}'. {suggest(name, names)}")
    shown = dict(list(stored.items())[:_MOST_PANELS])
    kind = str(next(iter(shown.values()))[0].get("kind"))
    if kind not in kinds:
        raise NoData(f"'{name}' is of the unknown kind '{kind}'. {suggest(kind, kinds)}")
    draw, caption = kinds[kind]
    figure, axes = panels(len(shown))
    try:
        frames = draw(figure, axes, list(shown.values()))
    except (KeyError, IndexError, ValueError) as error:
        raise NoData(f"'{name}' lacks the entries or shapes of the kind '{kind}': {error}") from error
    for axis, label, frame in zip(axes, shown, frames, strict=True):
        axis.set_title(literal(label))
        frame.insert(0, "arm", label)
        if settings.log_y and kind != "map":
            axis.set_yscale("log")
    if len(shown) < len(stored):
        caption += f" The first {len(shown)} of {len(stored)} arms are shown."
    return Drawing(name, caption, pd.concat(frames, ignore_index=True), figure, axes)


def _draw_lines(figure: Figure, axes: list[Axes], arms: list[list[Stored]]) -> list[pd.DataFrame]:
    firsts = [seeds[0] for seeds in arms]
    labels = list(dict.fromkeys(str(label) for arrays in firsts for label in arrays["labels"]))
    colours = _colour_key(figure, axes, labels)
    frames = []
    for axis, arrays in zip(axes, firsts, strict=True):
        x, y = arrays["x"], arrays["y"]
        errors = arrays.get("error", np.full(y.shape, np.nan))
        lines = []
        for label, values, error in zip(map(str, arrays["labels"]), y.T, errors.T, strict=True):
            low, high = plottable(values - error), plottable(values + error)
            axis.fill_between(x, low, high, color=colours[label], alpha=0.18, linewidth=0)
            axis.plot(x, plottable(values), color=colours[label], linewidth=1.3 if len(labels) < 12 else 0.8)
            lines.append(pd.DataFrame({"label": label, "x": x, "y": values, "error": error}))
        _label_axes(axis, arrays)
        mark_steps(axis)
        frames.append(pd.concat(lines))
    return frames


def _draw_paths(figure: Figure, axes: list[Axes], arms: list[list[Stored]]) -> list[pd.DataFrame]:
    firsts = [seeds[0] for seeds in arms]
    groups = np.unique(np.concatenate([arrays["group"] for arrays in firsts]))
    colours = _colour_key(figure, axes, list(map(str, groups)), str(firsts[0].get("group_label", "")))
    frames = []
    for axis, arrays in zip(axes, firsts, strict=True):
        x, y = arrays["xy"].T
        frame = pd.DataFrame({"path": arrays["path"], "group": arrays["group"], "x": x, "y": y})
        paths = [path for _, path in frame.groupby("path")]
        path_colours = [colours[str(path["group"].iloc[0])] for path in paths]
        points = [path[["x", "y"]].to_numpy() for path in paths]
        axis.add_collection(LineCollection(points, colors=path_colours, linewidths=0.9, alpha=0.75))
        ends = np.array([path[-1] for path in points])
        axis.scatter(ends[:, 0], ends[:, 1], color=path_colours, s=9, zorder=3, linewidths=0)
        if axis is not axes[0]:
            axis.sharex(axes[0])
            axis.sharey(axes[0])
        _label_axes(axis, arrays)
        frames.append(frame)
    axes[0].autoscale()
    return frames


def _draw_maps(figure: Figure, axes: list[Axes], arms: list[list[Stored]]) -> list[pd.DataFrame]:
    maps = [np.sum([arrays["counts"] for arrays in seeds], 0) for seeds in arms]
    shades, scale = _count_key(figure, axes, maps)
    frames = []
    for axis, counts in zip(axes, maps, strict=True):
        axis.imshow(np.ma.masked_equal(counts, 0), shades, scale, interpolation="nearest")
        axis.set(xticks=[], yticks=[], frame_on=False)
        rows, columns = np.indices(counts.shape)
        frames.append(pd.DataFrame({"row": rows.ravel(), "column": columns.ravel(), "count": counts.ravel()}))
    return frames


def _draw_cells(
    dimensions: tuple[int, int], figure: Figure, axes: list[Axes], arms: list[list[Stored]]
) -> list[pd.DataFrame]:
    points = [np.concatenate([arrays["points"][:, dimensions] for arrays in seeds]) for seeds in arms]
    visits = [np.concatenate([arrays["visits"] for arrays in seeds]) for seeds in arms]
    x_edges, y_edges = map(_edges, np.concatenate(points).T)
    maps = [np.histogramdd(xy, (x_edges, y_edges), weights=n)[0].T for xy, n in zip(points, visits, strict=True)]
    shades, scale = _count_key(figure, axes, maps)
    x, y = np.meshgrid((x_edges[1:] + x_edges[:-1]) / 2, (y_edges[1:] + y_edges[:-1]) / 2)
    for axis, counts in zip(axes, maps, strict=True):
        axis.pcolormesh(x_edges, y_edges, np.ma.masked_equal(counts, 0), cmap=shades, norm=scale, rasterized=True)
        axis.set(xlabel=f"observation[{dimensions[0]}]", ylabel=f"observation[{dimensions[1]}]")
    return [pd.DataFrame({"x": x.ravel(), "y": y.ravel(), "count": counts.ravel()}) for counts in maps]


def _edges(values: np.ndarray) -> np.ndarray:
    """A few distinct values, as in a grid world, each get a bin of their own."""
    distinct = np.unique(values).astype(float)
    if len(distinct) > _MOST_BINS:
        return np.linspace(distinct[0], distinct[-1], _MOST_BINS + 1)
    half = np.diff(distinct).min() / 2 if len(distinct) > 1 else 0.5
    count = min(_MOST_BINS, round(np.ptp(distinct) / (2 * half)) + 1)
    return np.linspace(distinct[0] - half, distinct[-1] + half, count + 1)


def _count_key(figure: Figure, axes: list[Axes], maps: list[np.ndarray]) -> tuple[Any, LogNorm]:
    """One colour bar for all the panels."""
    scale = LogNorm(1, max(10, *(counts.max() for counts in maps)), clip=False)
    shades = matplotlib.colormaps["viridis"].with_extremes(bad="#f0f0f0")
    figure.colorbar(ScalarMappable(scale, shades), ax=axes, label="count", shrink=0.85)
    return shades, scale


def _colour_key(figure: Figure, axes: list[Axes], labels: list[str], title: str = "") -> dict[str, Any]:
    """Gives each label a colour, and explains them: a few in a legend, many along a colour bar."""
    if len(labels) <= _MOST_IN_A_LEGEND:
        colours = {label: colour(index) for index, label in enumerate(labels)}
        add_legend(figure, {f"{title} {label}".strip(): Line2D([], [], color=c) for label, c in colours.items()})
        return colours
    key = ScalarMappable(Normalize(0, len(labels) - 1), "turbo")
    ticks = [int(t) for t in MaxNLocator(5, integer=True).tick_values(0, len(labels) - 1) if 0 <= t < len(labels)]
    bar = figure.colorbar(key, ax=axes, label=literal(title))
    bar.set_ticks(ticks, labels=[literal(labels[tick]) for tick in ticks])
    return dict(zip(labels, map(tuple, key.to_rgba(np.arange(len(labels)))), strict=True))


def _label_axes(axis: Axes, arrays: Stored) -> None:
    axis.set(xlabel=literal(arrays.get("x_label", "")), ylabel=literal(arrays.get("y_label", "")))


_KINDS: dict[str, tuple[Painter, str]] = {
    "lines": (_draw_lines, "From the first finished seed of each arm."),
    "paths": (_draw_paths, "From the first finished seed of each arm. A dot marks the end of each path."),
    "map": (_draw_maps, "Counts summed over finished seeds. Grey cells have none."),
}
