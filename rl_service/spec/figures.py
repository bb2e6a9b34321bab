"""The `figures` section of a spec: one class for each kind, told apart by one key."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from rl_service.errors import KeyPath, SettingError, suggest
from rl_service.settings import Count, Number, Settings, Whole


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class FigureSettings(Settings):
    title: str | None = None
    """Drawn above it. Also its heading in the report, and the name of its files."""
    variants: Annotated[list[str], Field(min_length=1)] | None = None
    """Those to show. By default, all."""
    log_y: bool = False
    """Whether values are on a logarithmic axis."""
    x_label: str | None = None
    """In place of the usual label of the x axis."""
    y_label: Annotated[list[str], BeforeValidator(_as_list)] | None = None
    """In place of the metric's name. With several curves, a list with a label for each."""
    legend: dict[str, str] = Field(default_factory=dict)
    """The names to show for variants, as in `{rnd: "PPO + RND"}`."""

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        if self.y_label is not None and len(self.y_label) != max(1, len(self.metrics)):
            raise SettingError("y_label", f"needs one label for each of: {', '.join(self.metrics) or 'its arrays'}")
        return self

    def shown_name(self, variant: str, name: str) -> str:
        """`name` is that of one of the variant's arms or lines."""
        return self.legend.get(variant, variant) + name.removeprefix(variant)

    @property
    def metrics(self) -> list[str]:
        return []

    def named_variants(self) -> list[tuple[KeyPath, str]]:
        """Each variant that it refers to, with the setting that does."""
        return [(("variants",), name) for name in self.variants or ()] + [(("legend", n), n) for n in self.legend]

    def check_variants(self, variants: list[str]) -> None:
        for path, name in self.named_variants():
            if name not in variants:
                raise SettingError(path, f"there is no variant '{name}'. {suggest(name, variants)}")


class CurvesFigure(FigureSettings):
    """Learning curves, with a band over seeds."""

    curves: Annotated[list[str], Field(min_length=1, max_length=12), BeforeValidator(_as_list)]
    """The metrics to draw against env steps, one panel each."""
    shift: dict[str, Whole] = Field(default_factory=dict)
    """Env steps by which to move a variant to the right, so as to count its pre-training."""
    smoothing: Count = 1
    """Each point is the mean of up to this many logged values: its own, and those before it."""

    @property
    def metrics(self) -> list[str]:
        return self.curves

    def named_variants(self) -> list[tuple[KeyPath, str]]:
        return super().named_variants() + [(("shift", name), name) for name in self.shift]


class SweepFigure(FigureSettings):
    """Final values against a setting, with one line for each variant and other values of the grid."""

    sweep: str
    """A setting that the grid varies, such as `algorithm.lr`."""
    metric: str
    """Whose final value is drawn."""

    @property
    def metrics(self) -> list[str]:
        return [self.metric]


class ArraysFigure(FigureSettings):
    """Lines, paths or a map that trials stored, in one panel for each arm."""

    arrays: str
    """The name of a file in each trial's `arrays` folder, without `.npz`."""


class MapFigure(FigureSettings):
    """Where the agent has been in training, in one panel for each arm."""

    map: tuple[Whole, Whole]
    """The x and the y axis, as indices into the observation's numbers. Images do not count."""

    @model_validator(mode="after")
    def _check_axes(self) -> Self:
        self.refuse_unused(["log_y"], "on a map")
        if self.map[0] == self.map[1]:
            raise SettingError("map", "needs two different indices")
        return self


class TableFigure(FigureSettings):
    """Sums and differences of variants' final values, with their standard errors."""

    table: str
    """The metric."""
    rows: Annotated[list[str], Field(min_length=1)] | None = None
    """Prefixes of variants, which are named `<row>_<suffix>`. Without rows, the suffixes are whole names."""
    columns: Annotated[dict[str, Annotated[dict[str, Number], Field(min_length=1)]], Field(min_length=1)]
    """For each column's label, the coefficient of each suffix."""

    @model_validator(mode="after")
    def _check_axis(self) -> Self:
        self.refuse_unused(["log_y", "x_label", "y_label", "legend"], "on a table")
        return self

    @property
    def metrics(self) -> list[str]:
        return [self.table]

    def terms(self, row: str, column: str) -> dict[str, float]:
        """The coefficient of each variant in one cell."""
        prefix = f"{row}_" if self.rows else ""
        return {prefix + suffix: coefficient for suffix, coefficient in self.columns[column].items()}

    def named_variants(self) -> list[tuple[KeyPath, str]]:
        cells = [(row, column) for row in self.rows or [""] for column in self.columns]
        return super().named_variants() + [(("columns", c), name) for r, c in cells for name in self.terms(r, c)]


FIGURES: dict[str, type[FigureSettings]] = {
    "curves": CurvesFigure,
    "sweep": SweepFigure,
    "arrays": ArraysFigure,
    "map": MapFigure,
    "table": TableFigure,
}


def _parse_figure(section: Any) -> FigureSettings:
    if isinstance(section, FigureSettings):
        return section
    kinds = [kind for kind in FIGURES if isinstance(section, dict) and kind in section]
    if len(kinds) != 1:
        raise SettingError((), f"a figure is a mapping with exactly one of these keys: {', '.join(FIGURES)}")
    return FIGURES[kinds[0]].model_validate(section)


Figure = Annotated[SerializeAsAny[FigureSettings], BeforeValidator(_parse_figure)]
