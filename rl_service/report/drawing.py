"""What all figures share: their style, colours, legend and files."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from rl_service.report.text import Table
from rl_service.spec.figures import FigureSettings

# Okabe and Ito's colours, which colour-blind readers can tell apart, then four of Paul Tol's.
_COLOURS = "#0072b2 #d55e00 #009e73 #cc79a7 #e69f00 #56b4e9 #000000 #999933 #882255 #332288 #888888".split()  # noqa: SIM905
_FONTS_FOR_OTHER_SCRIPTS = ("Noto Sans CJK JP", "Noto Sans CJK SC", "WenQuanYi Zen Hei", "Arial Unicode MS")
_PANEL_INCHES = (3.4, 2.6)
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.5,
    "legend.frameon": False,
    "savefig.dpi": 200,
    # Publishers refuse the default Type 3 fonts.
    "pdf.fonttype": 42,
}


@dataclass(frozen=True)
class Drawing:
    title: str
    caption: str
    data: pd.DataFrame
    body: Figure | Table
    axes: Sequence[Axes] = ()

    def labelled(self, settings: FigureSettings) -> Drawing:
        """With the spec's own words in place of ours."""
        for index, axis in enumerate(self.axes):
            if settings.x_label is not None:
                axis.set_xlabel(literal(settings.x_label))
            if settings.y_label is not None:
                axis.set_ylabel(literal(settings.y_label[index % len(settings.y_label)]))
        if settings.title and isinstance(self.body, Figure):
            self.body.suptitle(literal(settings.title), fontsize=10)
        return replace(self, title=settings.title or self.title)


@contextmanager
def paper_style() -> Iterator[None]:
    installed = set(font_manager.get_font_names())
    fonts = ["DejaVu Sans", *(font for font in _FONTS_FOR_OTHER_SCRIPTS if font in installed)]
    with matplotlib.rc_context(_STYLE | {"font.family": fonts}), warnings.catch_warnings():
        # Missing glyphs, diverged values and the like show in the figure itself.
        warnings.simplefilter("ignore")
        yield


def literal(label: object) -> str:
    """Matplotlib reads text between dollar signs as a formula."""
    return str(label).replace("$", r"\$")


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def plottable(values: Any) -> np.ndarray:
    """Leaves gaps for values so large that the arithmetic of an axis would overflow."""
    return np.where(np.abs(values) < 1e100, values, np.nan)


def panels(count: int) -> tuple[Figure, list[Axes]]:
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    width, height = np.multiply(_PANEL_INCHES, 1.25 if count == 1 else 1)
    figure = Figure((columns * width, rows * height), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def add_legend(figure: Figure, handles: dict[str, Any]) -> None:
    """Below the panels, where it hides nothing. The figure grows to make room."""
    width, height = figure.get_size_inches()
    entry_inches = 0.6 + 0.07 * max(map(len, handles))
    columns = max(1, min(len(handles), int(width / entry_inches)))
    figure.set_size_inches(max(width, entry_inches), height + 0.2 * math.ceil(len(handles) / columns))
    figure.legend(list(handles.values()), list(map(literal, handles)), loc="outside lower center", ncols=columns)


def image_files(figure: Figure) -> dict[str, bytes]:
    """By suffix. They hold no date, so the same results give the same bytes."""
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png")
    # The layout is settled, and working it out again would take as long as drawing.
    figure.set_layout_engine("none")
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return {".png": png.getvalue(), ".pdf": pdf.getvalue()}


def mark_steps(axis: Axes) -> None:
    """From 0, with ticks such as 250k."""
    axis.set_xlim(left=0)
    axis.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=True))
    axis.xaxis.set_major_formatter(EngFormatter(sep=""))
