"""Numbers and tables as text, for the terminal, the page and CSV files."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len

if TYPE_CHECKING:
    import pandas as pd

MISSING = "-"
_LATEX = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {"±": r"$\pm$", "\n": " ", "\r": " "}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}"}


def number(value: float, digits: int = 4) -> str:
    if 1e4 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value + 0.0:.{digits}g}"


def interval(bounds: tuple[float, float], digits: int = 4) -> str:
    return MISSING if any(map(math.isnan, bounds)) else f"[{number(bounds[0], digits)}, {number(bounds[1], digits)}]"


def with_stderr(mean: float, stderr: float) -> str:
    return number(mean) if math.isnan(stderr) else f"{number(mean)} ± {number(float(f'{stderr:.2g}'))}"


def tally(words: Iterable[str]) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(words).items())


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]

    def as_text(self, most_rows: int = 40) -> str:
        rows = [self.header, *self.rows[:most_rows]]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True)) for row in rows]
        if len(self.rows) > most_rows:
            lines.append(f"and {len(self.rows) - most_rows} more rows in the report")
        return "\n".join([self.title, *(f"  {line}".rstrip() for line in lines)])

    def as_latex(self) -> str:
        """A tabular for the package booktabs, with the title as a comment."""
        header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in [self.header, *self.rows])
        lines = [f"% {' '.join(self.title.split())}", rf"\begin{{tabular}}{{{'l' * len(self.header)}}}", r"\toprule"]
        return "\n".join([*lines, header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])


def _latex(cell: str) -> str:
    """At the start of a row, a bracket or a star would be read as a part of the line break before it."""
    escaped = re.sub(r"(?<![\w.-])-(?=\d)", "$-$", cell.translate(str.maketrans(_LATEX)))
    return f"{{}}{escaped}" if cell.lstrip().startswith(("[", "*", "(")) else escaped


def csv_bytes(data: pd.DataFrame) -> bytes:
    safe = data.rename(columns=_defuse)
    for name in safe.select_dtypes(exclude="number"):
        safe[name] = safe[name].map(_defuse)
    return safe.to_csv(index=False, lineterminator="\n").encode()


def _defuse(cell: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
