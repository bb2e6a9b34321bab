"""The tables of every report: final values, the grid's ranking, and the trials that did not finish."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from rl_service.envs.settings import MAX_EPISODE_STEPS
from rl_service.report import text
from rl_service.report.results import Arm, Results
from rl_service.report.statistics import (
    SEEDS_FOR_BOOTSTRAP,
    bootstrap_interval,
    estimate_mean,
    interquartile_mean,
    is_rate,
    wilson_interval,
    within_a_rate,
)
from rl_service.report.text import MISSING, Table

_FINAL_COLUMNS = "metric arm env_steps seeds planned_seeds mean stderr iqm low high interval over values".split()  # noqa: SIM905


def final_values(arms: list[Arm], metrics: list[str], keep_all: bool = False) -> pd.DataFrame:
    """An arm that lacks the final value is shown as such. One that has no such metric at all is left out."""
    pairs = [(arm, metric) for metric in metrics for arm in arms]
    kept = [(a, m) for a, m in pairs if keep_all or not a.finished or any(m in r.series for r in a.finished)]
    return pd.DataFrame([_final_value(*pair) for pair in kept], columns=_FINAL_COLUMNS)


def _final_value(arm: Arm, metric: str) -> dict[str, Any]:
    by_seed, estimate = arm.values(metric), arm.estimate(metric)
    row = {"metric": metric, "arm": arm.name, "seeds": len(by_seed), "planned_seeds": len(arm.results)}
    row |= {"values": by_seed, "interval": "", "over": arm.episodes_with(metric)}
    if estimate is None:
        return row
    values = list(by_seed.values())
    row |= {"mean": estimate.mean, "stderr": estimate.stderr}
    row["env_steps"] = max(result.env_steps for result in arm.finished)
    if len(values) >= SEEDS_FOR_BOOTSTRAP:
        row |= {"iqm": float(interquartile_mean(values)), "interval": "bootstrap"}
        row["low"], row["high"] = bootstrap_interval(values)
    elif not math.isnan(estimate.stderr):
        row["interval"] = "t" if len(values) > 1 else "normal"
        row["low"], row["high"] = within_a_rate(estimate.interval) if arm.is_rate(metric) else estimate.interval
    return row


def final_tables(finals: pd.DataFrame, without: Sequence[str] = ()) -> list[Table]:
    tables = []
    for metric, group in finals.groupby("metric", sort=False):
        rows = [_final_cells(row) for row in group.to_dict("records")]
        unused = {"interquartile mean": group["iqm"].isna().all(), "reported by": (group["over"] == "").all()}
        header = [name for name in rows[0] if not unused.get(name) and name not in without]
        tables.append(Table(str(metric), header, [[row[name] for name in header] for row in rows]))
    return tables


def _final_cells(row: dict[Any, Any]) -> dict[str, str]:
    seeds, planned = row["seeds"], row["planned_seeds"]
    return {
        "arm": row["arm"],
        "env steps": f"{row['env_steps']:,.0f}" if seeds else MISSING,
        "seeds": str(seeds) if seeds == planned else f"{seeds} of {planned}",
        "mean ± s.e.": text.with_stderr(row["mean"], row["stderr"]) if seeds else MISSING,
        "interquartile mean": text.number(row["iqm"]) if row["interval"] == "bootstrap" else MISSING,
        "95% interval": text.interval((row["low"], row["high"])) if row["interval"] else MISSING,
        "reported by": row["over"] or ("every episode" if seeds else MISSING),
        "each seed": "  ".join(map(text.number, row["values"].values())),
    }


def with_seed_columns(finals: pd.DataFrame) -> pd.DataFrame:
    seeds = pd.DataFrame(list(finals["values"]), finals.index).add_prefix("seed_")
    return finals.drop(columns="values").astype({"env_steps": "Int64"}).join(seeds)


def rank(results: Results, arms: list[Arm]) -> list[Arm]:
    """Best first, by the mean of the first headline metric. Arms that lack a seed or a value come last."""
    if not results.headline_metrics:
        return arms
    metric = results.headline_metrics[0]
    sign = 1 if lower_is_better(results, metric) else -1

    def key(arm: Arm) -> tuple[bool, float]:
        estimate = arm.estimate(metric)
        if estimate is None or math.isnan(estimate.mean):
            return True, math.inf
        return len(arm.values(metric)) < len(arm.results), sign * estimate.mean

    return sorted(arms, key=key)


def lower_is_better(results: Results, metric: str) -> bool:
    overview = results.experiment.overview
    if (search := overview.search or overview.scheduler) and search.metric == metric:
        return search.mode == "min"
    claims = [claim for claim in overview.claims if claim.metric == metric]
    return bool(claims) and claims[0].above is None


def ranking(results: Results) -> tuple[Table, pd.DataFrame] | None:
    arms = rank(results, [arm for arm in results.arms if arm.trial.point])
    if len(arms) < 2 or not results.headline_metrics:
        return None
    metric, cells, data = results.headline_metrics[0], [], []
    for place, arm in enumerate(arms, 1):
        estimate = arm.estimate(metric)
        mean, stderr = estimate[:2] if estimate else (math.nan, math.nan)
        cells.append(
            [str(place), arm.label, text.with_stderr(mean, stderr)] if estimate else [MISSING, arm.label, MISSING]
        )
        row = {"rank": place if estimate else None, "variant": arm.trial.variant} | arm.trial.point
        data.append(row | {"metric": metric, "mean": mean, "stderr": stderr, "seeds": len(arm.values(metric))})
    title = f"Grid points by {metric}, {'lowest' if lower_is_better(results, metric) else 'highest'} first"
    return Table(title, ["rank", "arm", "mean ± s.e."], cells), pd.DataFrame(data).astype({"rank": "Int64"})


def left_out(results: Results) -> Table | None:
    trials = [result for result in results.trials if result.state != "finished"]
    rows = [[result.trial.name, result.state, f"{result.env_steps:,}", result.error[:300]] for result in trials]
    return Table("Trials left out of every average", ["trial", "state", "env steps", "error"], rows) if rows else None


def episodes_table(episodes: pd.DataFrame) -> Table:
    """For the result of `evaluate`. Its intervals are over episodes of one policy, not over seeds."""
    rows = []
    for name, column in episodes.items():
        values = column.dropna().tolist()
        estimate = estimate_mean(values)
        interval = within_a_rate(estimate.interval) if is_rate(values) else estimate.interval
        # An episode's length is 1 in a bandit, and a reward of 1 may be all that it pays, so neither is a share.
        if set(values) <= {0, 1} and (name not in ("length", "task_return") or len(set(values)) > 1):
            interval = wilson_interval(int(sum(values)), len(values))
        cells = [f"eval/{name}", text.with_stderr(*estimate[:2]), text.interval(interval)]
        rows.append([*cells, *map(text.number, (column.min(), column.max())), f"{len(values)} of {len(column)}"])
    title = f"{episodes.attrs['run']}, {'sampled' if episodes.attrs['explore'] else 'greedy'}, {len(episodes)} episodes"
    header = [
        "metric",
        "mean ± s.e.",
        "95% interval",
        "min",
        "max",
        *["episodes"] * int(episodes.isna().any(axis=None)),
    ]
    return Table(title, header, [row[: len(header)] for row in rows])


def cut_short_note(subject: str) -> str:
    return f"{subject} did not end, and were cut at {MAX_EPISODE_STEPS:,} steps. env.max_episode_steps sets a limit."


def skills_text(ranking: pd.DataFrame) -> str:
    """For the result of `imitate`."""
    rows = [[str(skill), *map(text.number, values)] for skill, *values in ranking.itertuples()]
    table = Table(ranking.attrs["run"], ["skill", "summed log q", "distance", "task return"], rows)
    chosen, at_random = map(text.number, (ranking["distance"].iloc[0], ranking["distance"].mean()))
    verdict = f"Skill {ranking.index[0]} follows the expert at a distance of {chosen}. A random skill: {at_random}."
    return f"{table.as_text(len(rows))}\n{verdict}"
