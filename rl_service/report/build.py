"""Puts a report together: its files, and the text that the terminal shows."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from rl_service.report import tables
from rl_service.report.arrays import draw_arrays, draw_map
from rl_service.report.claims import Verdict, judge_claims
from rl_service.report.combinations import draw_table
from rl_service.report.curves import draw_curves
from rl_service.report.drawing import Drawing, paper_style
from rl_service.report.outcomes import outcome_notes, outcome_tables
from rl_service.report.page import Report, Section, render_page, table_files
from rl_service.report.results import NoData, Results
from rl_service.report.sweep import draw_sweep
from rl_service.report.text import csv_bytes, tally
from rl_service.spec.figures import ArraysFigure, CurvesFigure, FigureSettings, MapFigure, SweepFigure, TableFigure
from rl_service.spec.trial import file_name

_DRAW: dict[type, Callable[..., Drawing]] = {
    CurvesFigure: draw_curves,
    SweepFigure: draw_sweep,
    ArraysFigure: draw_arrays,
    MapFigure: draw_map,
    TableFigure: draw_table,
}
_MOST_VIDEOS = 12
_MOST_DEFAULT_CURVES = 6
_EXPLORATION_METRICS = ("exploration/states",)
_SHARES_TITLE = "Share of the total reward"


def build_report(results: Results) -> Report:
    experiment, verdicts, left_out = results.experiment, judge_claims(results), tables.left_out(results)
    with paper_style():
        sections = [_draw(number, figure, results) for number, figure in enumerate(_figures_of(results), 1)]
    finals = tables.final_values(results.arms, results.headline_metrics)
    final_tables, further = tables.final_tables(finals), outcome_tables(results)
    if ranking := tables.ranking(results):
        further["ranking"] = ranking
    shown = final_tables + [table for table, _ in further.values()]
    overview = {"trials": tally(result.state for result in results.trials)}
    overview |= {"claims": f"{sum(v.outcome == 'holds' for v in verdicts)} of {len(verdicts)} hold"} if verdicts else {}
    notes = results.notes + _notes(results, verdicts)

    files = render_page(
        experiment.name,
        description=experiment.overview.description,
        overview=overview,
        notes=notes,
        verdicts=verdicts,
        left_out=left_out,
        sections=sections,
        tables=shown,
        videos=_videos(results),
        arms=results.arms,
    )
    data = {"trials": results.frame(), "final_values": tables.with_seed_columns(finals)}
    data |= {"claims": _claims_frame(verdicts)} if verdicts else {}
    files |= {f"{name}.csv": csv_bytes(frame) for name, frame in data.items()} | table_files(further)
    files["final_values.tex"] = "\n".join(table.as_latex() for table in final_tables).encode()
    files |= {name: contents for section in sections for name, contents in section.files.items()}

    printed = [*shown, *(section.table for section in sections), left_out]
    blocks = [f"{experiment.name}: {overview['trials']}", *(table.as_text() for table in printed if table)]
    blocks += [f"{section.title}: {section.caption}" for section in sections if not section.files]
    if verdicts:
        blocks.append("\n".join(["Claims", *(f"  {v.outcome:<7}  {v.statement}  ({v.evidence})" for v in verdicts)]))
    return Report(files, "\n\n".join(blocks + notes), verdicts, overview)


def _figures_of(results: Results) -> list[FigureSettings]:
    figures = list(results.experiment.overview.figures)
    drawn = {metric for figure in figures for metric in figure.metrics}
    exploration = [metric for metric in _EXPLORATION_METRICS if metric in results.metrics]
    if not figures and (metrics := list(dict.fromkeys(results.headline_metrics[:_MOST_DEFAULT_CURVES] + exploration))):
        figures.append(CurvesFigure(curves=metrics))
    # The shares of a lone reward and of the task say nothing that those of the bonuses do not.
    mixed = [arm for arm in results.arms if len(arm.trial.settings.rewards) > 1]
    logged = {metric for arm in mixed for result in arm.results for metric in result.series}
    if shares := sorted(metric for metric in logged - drawn - {"share/task"} if metric.startswith("share/")):
        variants = list(dict.fromkeys(arm.trial.variant for arm in mixed))
        figures.append(CurvesFigure(curves=shares[:_MOST_DEFAULT_CURVES], variants=variants, title=_SHARES_TITLE))
    return figures


def _draw(number: int, settings: FigureSettings, results: Results) -> Section:
    arms = [arm for arm in results.arms if arm.trial.variant in (settings.variants or results.variants)]
    try:
        if not arms:
            raise NoData("its variants are not in this report")
        drawing = _DRAW[type(settings)](settings, results, arms).labelled(settings)
    except NoData as reason:
        return Section(settings.title or f"Figure {number}", f"Not drawn: {reason}")
    return Section.of(f"figure{number}-{file_name(drawing.title.lower())}", drawing)


def _claims_frame(verdicts: list[Verdict]) -> pd.DataFrame:
    rows = []
    for verdict in verdicts:
        row: dict[str, Any] = {"claim": verdict.statement, "verdict": verdict.outcome, "mean": verdict.mean}
        figures = (verdict.difference.mean, *verdict.difference.interval) if verdict.difference else (None,) * 3
        row |= zip(("difference", "welch_low", "welch_high"), figures, strict=True)
        rows.append(row | {"evidence": verdict.evidence})
    return pd.DataFrame(rows)


def _notes(results: Results, verdicts: list[Verdict]) -> list[str]:
    experiment = results.experiment
    notes = ["This is a smoke run, too short for its values to mean anything."] if experiment.smoke else []
    if cut := [arm.name for arm in results.arms if any(arm.values("eval/cut_short").values())]:
        notes.append(tables.cut_short_note(f"Some evaluation episodes of {', '.join(cut)}"))
    if held_out := [variant for variant, arms in results.variants.items() if arms[0].trial.settings.evaluation.env]:
        notes.append(f"The eval/ metrics of {', '.join(held_out)} come from evaluation.env, not the training env.")
    notes += outcome_notes(results)
    if unjudged := len(experiment.overview.claims) - len(verdicts):
        notes.append(f"Claims not checked, because --variant left out a variant that they name: {unjudged}.")
    return notes


def _videos(results: Results) -> list[tuple[str, bytes]]:
    """Those of each arm's first finished seed, which is thus not picked for looking good."""
    arms = results.arms if len(results.arms) <= _MOST_VIDEOS else tables.rank(results, results.arms)
    # The video of a trial that went on past this budget shows a later policy.
    firsts = [arm.finished[0] for arm in arms if arm.finished and not arm.finished[0].is_past]
    files = [(first.trial.name, file) for first in firsts for file in first.folder.artifacts.children()]
    videos = [(name, file) for name, file in files if file.name.endswith(".mp4")]
    return [(name, file.read_bytes()) for name, file in videos[:_MOST_VIDEOS]]
