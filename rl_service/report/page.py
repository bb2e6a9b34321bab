"""The files that a report and a comparison both consist of: a page, figures and tables."""

import base64
from dataclasses import dataclass, field
from typing import Any

import jinja2
import pandas as pd

from rl_service.errors import InputError
from rl_service.report.claims import Verdict
from rl_service.report.drawing import Drawing, image_files
from rl_service.report.text import Table, csv_bytes
from rl_service.store.location import Location

_PAGE = "report.html"
_OPTIONAL_FILES = ("figure", "ranking.", "claims.", "success.", "threshold.", "aggregate.", "improvement.")


@dataclass(frozen=True)
class Report:
    files: dict[str, bytes]
    text: str
    verdicts: list[Verdict] = field(default_factory=list)
    overview: dict[str, str] = field(default_factory=dict)
    """How the trials and the claims stand, in a few words each."""

    @property
    def claims_hold(self) -> bool:
        return all(verdict.outcome == "holds" for verdict in self.verdicts)

    def write(self, root: Location) -> Location:
        """Returns the page. Figures of the previous report go, so that none is taken for a current one."""
        try:
            for name, contents in self.files.items():
                (root / name).write_bytes(contents)
            for file in root.children():
                if file.name not in self.files and file.name.startswith(_OPTIONAL_FILES):
                    file.delete()
        except OSError as error:
            raise InputError(f"cannot write the report to {root}: {error.strerror or error}") from error
        return root / _PAGE


@dataclass(frozen=True)
class Section:
    """One figure or table on the page."""

    title: str
    caption: str
    files: dict[str, bytes] = field(default_factory=dict)
    image: bytes = b""
    inches: float = 0.0
    table: Table | None = None

    @classmethod
    def of(cls, stem: str, drawing: Drawing) -> Section:
        if isinstance(drawing.body, Table):
            files = table_files({stem: (drawing.body, drawing.data)})
            return cls(drawing.title, drawing.caption, files, table=drawing.body)
        files = {stem + suffix: contents for suffix, contents in image_files(drawing.body).items()}
        files[f"{stem}.csv"] = csv_bytes(drawing.data)
        return cls(drawing.title, drawing.caption, files, files[f"{stem}.png"], drawing.body.get_figwidth())


def table_files(tables: dict[str, tuple[Table, pd.DataFrame]]) -> dict[str, bytes]:
    """Each as LaTeX, and its numbers as CSV."""
    files = {f"{name}.tex": table.as_latex().encode() for name, (table, _) in tables.items()}
    return files | {f"{name}.csv": csv_bytes(data) for name, (_, data) in tables.items()}


def render_page(title: str, **parts: Any) -> dict[str, bytes]:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rl_service.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda contents: base64.b64encode(contents).decode()
    absent: dict[str, Any] = {"description": "", "overview": {}, "verdicts": [], "left_out": None, "videos": []}
    return {_PAGE: environment.get_template("page.html.j2").render(absent | parts, title=title).encode()}
