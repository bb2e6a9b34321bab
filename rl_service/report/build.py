"""Puts a report together: its files, and the text that the terminal shows."""

import base64
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jinja2
import pandas as pd

from rl_service.report import tables
from rl_service.report.arrays import draw_arrays
from rl_service.report.claims import Verdict, judge_claims
from rl_service.report.combinations import draw_table
from rl_service.report.curves import draw_curves
from rl_service.report.drawing import Drawing, image_files, paper_style
from rl_service.report.results import NoData, Results
from rl_service.report.sweep import draw_sweep
from rl_service.report.text import Table, csv_bytes
from rl_service.spec.figures import ArraysFigure, CurvesFigure, FigureSettings, SweepFigure, TableFigure
from rl_service.spec.trial import Experiment, file_name
from rl_service.store.location import Location
from rl_service.store.output import experiment_root

PAGE = "report.html"
_DRAW: dict[type, Callable[..., Drawing]] = {
    CurvesFigure: draw_curves,
    SweepFigure: draw_sweep,
    ArraysFigure: draw_arrays,
    TableFigure: draw_table,
}
_MOST_VIDEOS = 12
_MOST_DEFAULT_CURVES = 6


@dataclass(frozen=True)
class Report:
    files: dict[str, bytes]
    text: str
    verdicts: list[Verdict]
    overview: dict[str, str]
    """How the trials and the claims stand, in a few words each."""

    @property
    def claims_hold(self) -> bool:
        return all(verdict.outcome == "holds" for verdict in self.verdicts)


@dataclass(frozen=True)
class _Section:
    """One entry of `figures`, drawn."""

    title: str
    caption: str
    files: dict[str, bytes] = field(default_factory=dict)
    image: bytes = b""
    inches: float = 0.0
    table: Table | None = None


def build_report(results: Results) -> Report:
    experiment = results.experiment
    verdicts, finals, left_out = judge_claims(results), tables.final_values(results), tables.left_out(results)
    with paper_style():
        sections = [_draw(number, figure, results) for number, figure in enumerate(_figures_of(results), 1)]
    data = {"trials": results.frame(), "final_values": tables.with_seed_columns(finals)}
    final_tables = tables.final_tables(finals)
    if ranking := tables.ranking(results):
        final_tables.append(ranking[0])
        data["ranking"] = ranking[1]
    if verdicts:
        data["claims"] = _claims_frame(verdicts)
    overview = {"trials": _tally([result.state for result in results.trials])}
    overview |= {"claims": f"{sum(v.outcome == 'holds' for v in verdicts)} of {len(verdicts)} hold"} if verdicts else {}
    notes = results.notes + _notes(results, verdicts)

    page = _template().render(
        experiment=experiment,
        overview=overview,
        notes=notes,
        verdicts=verdicts,
        left_out=left_out,
        sections=sections,
        tables=final_tables,
        videos=_videos(results),
        arms=results.arms,
    )
    files = {PAGE: page.encode()} | {f"{name}.csv": csv_bytes(frame) for name, frame in data.items()}
    files |= {name: contents for section in sections for name, contents in section.files.items()}

    printed = [*final_tables, *(section.table for section in sections), left_out]
    blocks = [f"{experiment.name}: {overview['trials']}", *(table.as_text() for table in printed if table)]
    blocks += [f"{section.title}: {section.caption}" for section in sections if not section.files]
    if verdicts:
        blocks.append("\n".join(["Claims", *(f"  {v.outcome:<7}  {v.statement}  ({v.evidence})" for v in verdicts)]))
    return Report(files, "\n\n".join(blocks + notes), verdicts, overview)


def write_report(report: Report, output: Location, experiment: Experiment) -> Location:
    """Returns the page. Figures of the previous report go, so that none is taken for a current one."""
    root = experiment_root(output / "reports", experiment)
    for name, contents in report.files.items():
        (root / name).write_bytes(contents)
    for file in root.children():
        if file.name not in report.files and file.name.startswith(("figure", "ranking.csv", "claims.csv")):
            file.delete()
    return root / PAGE


def _figures_of(results: Results) -> list[FigureSettings]:
    if figures := results.experiment.overview.figures:
        return list(figures)
    metrics = results.headline_metrics[:_MOST_DEFAULT_CURVES]
    return [CurvesFigure(curves=metrics)] if metrics else []


def _draw(number: int, settings: FigureSettings, results: Results) -> _Section:
    arms = [arm for arm in results.arms if arm.trial.variant in (settings.variants or results.variants)]
    try:
        if not arms:
            raise NoData("its variants are not in this report")
        drawing = _DRAW[type(settings)](settings, results, arms)
    except NoData as reason:
        return _Section(settings.title or f"Figure {number}", f"Not drawn: {reason}")
    title = settings.title or drawing.title
    stem = f"figure{number}-{file_name(title.lower())}"
    files = {f"{stem}.csv": csv_bytes(drawing.data)}
    if isinstance(drawing.body, Table):
        return _Section(title, drawing.caption, files, table=drawing.body)
    files |= {stem + suffix: contents for suffix, contents in image_files(drawing.body).items()}
    return _Section(title, drawing.caption, files, files[f"{stem}.png"], drawing.body.get_figwidth())


def _claims_frame(verdicts: list[Verdict]) -> pd.DataFrame:
    rows = []
    for verdict in verdicts:
        row: dict[str, Any] = {"claim": verdict.statement, "verdict": verdict.outcome, "mean": verdict.mean}
        figures = (verdict.difference.mean, *verdict.difference.interval) if verdict.difference else (None,) * 3
        row |= zip(("difference", "welch_low", "welch_high"), figures, strict=True)
        rows.append(row | {"evidence": verdict.evidence})
    return pd.DataFrame(rows)


def _tally(words: list[str]) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(words).items())


def _notes(results: Results, verdicts: list[Verdict]) -> list[str]:
    experiment = results.experiment
    notes = ["This is a smoke run, too short for its values to mean anything."] if experiment.smoke else []
    if cut := [arm.name for arm in results.arms if any(arm.values("eval/cut_short").values())]:
        notes.append(tables.cut_short_note(f"Some evaluation episodes of {', '.join(cut)}"))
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


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rl_service.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda contents: base64.b64encode(contents).decode()
    return environment.get_template("page.html.j2")
