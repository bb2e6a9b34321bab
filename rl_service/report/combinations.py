"""Tables whose cells are weighted sums of variants' final values."""

import math

import pandas as pd

from rl_service.report import text
from rl_service.report.drawing import Drawing
from rl_service.report.results import Arm, NoData, Results
from rl_service.report.statistics import Estimate, combine
from rl_service.spec.figures import TableFigure


def draw_table(settings: TableFigure, results: Results, arms: list[Arm]) -> Drawing:
    results.require(settings.table)
    cells, data, gaps = [], [], []
    for row in settings.rows or [""]:
        cells.append([row])
        for column in settings.columns:
            try:
                terms = settings.terms(row, column).items()
                cell = combine((weight, _final(arms, variant, settings.table)) for variant, weight in terms)
                cells[-1].append(text.with_stderr(cell.mean, cell.stderr))
            except NoData as reason:
                cell = Estimate(math.nan)
                cells[-1].append(text.MISSING)
                gaps.append(f" {reason}.")
            data.append({"row": row, "column": column, "value": cell.mean, "stderr": cell.stderr})
    caption = f"Weighted sums of the final means of {settings.table}, ± one standard error."
    title = settings.title or settings.table
    table = text.Table(title, ["", *settings.columns], cells)
    return Drawing(title, caption + "".join(dict.fromkeys(gaps)), pd.DataFrame(data), table)


def _final(arms: list[Arm], variant: str, metric: str) -> Estimate:
    matches = [arm for arm in arms if arm.trial.variant == variant]
    if len(matches) != 1:
        raise NoData(f"{variant} has a grid, so it has no one value" if matches else f"{variant} is not shown")
    estimate = matches[0].estimate(metric)
    if estimate is None or len(matches[0].values(metric)) < len(matches[0].results):
        raise NoData(f"Not every seed of {variant} has a final {metric}")
    return estimate
