"""Learning curves: each arm's mean over its finished seeds, in a band of one standard error."""

import functools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from rl_service.report.drawing import Drawing, add_legend, colour, literal, mark_steps, panels, plottable
from rl_service.report.results import STDERR_SUFFIX, Arm, NoData, Results, Series
from rl_service.report.tables import rank
from rl_service.spec.figures import CurvesFigure

_MOST_POINTS = 1000
MOST_ARMS = 10
_SHARE_BELOW_WHICH_LEVEL = 0.2
_UNFINISHED_STYLE: dict[str, Any] = {"linestyle": ":", "linewidth": 0.9}


class Curve(NamedTuple):
    env_steps: np.ndarray
    mean: np.ndarray
    stderr: np.ndarray
    seeds: int


def smoothed(series: Series, window: int) -> Series:
    """Trailing, so that nothing seems to have been learned before it was."""
    if window == 1:
        return series
    return Series(series.steps, pd.Series(series.values).rolling(window, min_periods=1).mean().to_numpy())


def _shares_steps(arm: Arm) -> bool:
    stop = arm.trial.settings.stop
    return bool(stop.env_steps) and not stop.time_total_s


def mean_curve(arm: Arm, metric: str, smoothing: int = 1) -> Curve | None:
    """At the steps where every seed was measured. A stop by episodes or time gives none, so seeds are interpolated."""
    results = [result for result in arm.finished if metric in result.series]
    if not results:
        return None
    series = [smoothed(result.series[metric], smoothing) for result in results]
    if _shares_steps(arm):
        steps = functools.reduce(np.intersect1d, (s.steps for s in series))
    else:
        steps = np.unique(np.concatenate([s.steps for s in series]))
        steps = steps[(steps >= max(s.steps[0] for s in series)) & (steps <= min(s.steps[-1] for s in series))]
    if not len(steps):
        return None
    steps = steps[np.linspace(0, len(steps) - 1, min(len(steps), _MOST_POINTS)).round().astype(int)]
    values = np.array([np.interp(steps, *s) for s in series])
    if len(values) > 1:
        stderr = values.std(0, ddof=1) / np.sqrt(len(values))
    elif logged := results[0].series.get(metric + STDERR_SUFFIX):
        stderr = np.interp(steps, *logged)
    else:
        stderr = np.full(len(steps), np.nan)
    return Curve(steps, values.mean(0), stderr, len(values))


def draw_curves(settings: CurvesFigure, results: Results, arms: list[Arm]) -> Drawing:
    for metric in settings.curves:
        results.require(metric)
    shown = _best_of_each_variant(results, arms)
    # An arm keeps its colour from figure to figure, as long as there are enough colours.
    order = [id(arm) for arm in (results.arms if len(results.arms) <= MOST_ARMS else shown)]
    colours = [colour(order.index(id(arm))) for arm in shown]
    figure, axes = panels(len(settings.curves))
    handles: dict[str, Any] = {}
    frames = []
    for axis, metric in zip(axes, settings.curves, strict=True):
        curves = [_curve_for(settings, arm, metric) for arm in shown]
        longest = max((curve.env_steps[-1] for curve in curves if curve), default=0)
        for arm, curve, arm_colour in zip(shown, curves, colours, strict=True):
            frames += _draw_unfinished(axis, arm, metric, settings, arm_colour, handles)
            if curve:
                label = settings.shown_name(arm.trial.variant, arm.label)
                # An arm that stops after some episodes may take few steps because it does well.
                is_short = (arm.trial.settings.stop.env_steps or longest) < _SHARE_BELOW_WHICH_LEVEL * longest
                if is_short and curve.env_steps[-1] < _SHARE_BELOW_WHICH_LEVEL * longest and arm.values(metric):
                    handles[label] = _draw_level(axis, curve, arm_colour)
                else:
                    handles[label] = draw_band(axis, curve, arm_colour)
                frames.append(pd.DataFrame({"metric": metric, "arm": arm.name, "state": "finished"} | curve._asdict()))
        axis.set(xlabel="env steps", ylabel=literal(metric), yscale="log" if settings.log_y else "linear")
        mark_steps(axis)
    if not frames:
        raise NoData(f"none of its variants has logged {' or '.join(settings.curves)}")
    add_legend(figure, handles)
    caption = "Means over finished seeds, in bands of one standard error."
    if settings.smoothing > 1:
        caption += f" Each seed's curve is a trailing mean of up to {settings.smoothing} logged values."
    if any(not _shares_steps(arm) and len(arm.finished) > 1 for arm in shown):
        caption += " Seeds that stop after a number of episodes or seconds are interpolated to common steps."
    if any(arm.trial.settings.stop.is_conditional and len(arm.finished) > 1 for arm in shown):
        caption += " A curve ends where the first of its seeds stopped."
    if any(handle.get_linestyle() == "--" for handle in handles.values()):
        caption += " A dashed level is the final value of an arm with a much smaller budget."
    if any(handle.get_linestyle() == ":" for handle in handles.values()):
        caption += " Dotted lines are single trials that did not finish."
    if len(shown) < len(arms):
        caption += f" Of {len(arms)} arms, each variant's best are shown."
    caption += "".join(f" {name} is moved right by {steps:,} steps." for name, steps in settings.shift.items())
    data = pd.concat(frames, ignore_index=True).astype({"env_steps": int})
    return Drawing("Learning curves", caption, data, figure, axes)


def _best_of_each_variant(results: Results, arms: list[Arm]) -> list[Arm]:
    if len(arms) <= MOST_ARMS:
        return arms
    variants = dict.fromkeys(arm.trial.variant for arm in arms)
    each = max(1, MOST_ARMS // len(variants))
    return [arm for variant in variants for arm in rank(results, results.variants[variant])[:each]]


def _curve_for(settings: CurvesFigure, arm: Arm, metric: str) -> Curve | None:
    curve = mean_curve(arm, metric, settings.smoothing)
    return curve and curve._replace(env_steps=curve.env_steps + settings.shift.get(arm.trial.variant, 0))


def draw_band(axis: Axes, curve: Curve, line_colour: str) -> Line2D:
    steps, mean, stderr = curve.env_steps, plottable(curve.mean), plottable(curve.stderr)
    axis.fill_between(steps, mean - stderr, mean + stderr, color=line_colour, alpha=0.18, linewidth=0)
    return axis.plot(steps, mean, color=line_colour, marker="o" if len(steps) < 3 else "", markersize=4)[0]


def _draw_level(axis: Axes, curve: Curve, line_colour: str) -> Line2D:
    return axis.axhline(float(plottable(curve.mean[-1])), color=line_colour, linestyle="--", linewidth=1.2)


def _draw_unfinished(
    axis: Axes, arm: Arm, metric: str, settings: CurvesFigure, line_colour: str, handles: dict[str, Any]
) -> list[pd.DataFrame]:
    frames = []
    for result in arm.results:
        if result.state != "finished" and metric in result.series:
            steps, values = smoothed(result.series[metric], settings.smoothing)
            steps = steps + settings.shift.get(arm.trial.variant, 0)
            [line] = axis.plot(steps, plottable(values), color=line_colour, **_UNFINISHED_STYLE)
            handles.setdefault(settings.shown_name(arm.trial.variant, arm.label), line)
            columns = {"metric": metric, "arm": result.trial.name, "state": result.state}
            frames.append(pd.DataFrame(columns | Curve(steps, values, np.full(len(steps), np.nan), 1)._asdict()))
    return frames
