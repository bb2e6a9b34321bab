"""The base of every section of a spec: typed, closed and documented beside each field."""

from itertools import pairwise
from typing import Annotated, Any, Literal, get_args, get_origin

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from rl_service.credentials import leaves
from rl_service.errors import SettingError, suggest


def _refuse_booleans(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {str(value).lower()}")
    return value


Count = Annotated[int, Field(ge=1), BeforeValidator(_refuse_booleans)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_refuse_booleans)]
Number = Annotated[float, BeforeValidator(_refuse_booleans)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(ge=0, le=1)]


Schedule = list[tuple[int, float]] | float


def value_at(schedule: Schedule, env_steps: int) -> float:
    """A constant, or the line through a schedule's [env steps, value] points."""
    if isinstance(schedule, float | int):
        return schedule
    steps, values = zip(*schedule, strict=True)
    return float(np.interp(env_steps, steps, values))


def schedule_of(value_type: Any) -> Any:
    """Validates a number, or a list of [env steps, number] points."""
    number = TypeAdapter(value_type, config=ConfigDict(allow_inf_nan=False))
    points = TypeAdapter(list[tuple[Whole, value_type]], config=ConfigDict(allow_inf_nan=False))

    def validate(value: Any) -> Schedule:
        if not isinstance(value, list | tuple):
            return number.validate_python(value)
        steps = [point[0] for point in value if isinstance(point, list | tuple) and point]
        if any(isinstance(step, float) and 0 < step < 1 for step in steps):
            raise ValueError("a schedule's points are [env steps, value], not shares of the budget")
        schedule = points.validate_python(value)
        if not schedule or schedule[0][0] != 0 or any(a[0] >= b[0] for a, b in pairwise(schedule)):
            raise ValueError("a schedule is [[0, value], [env_steps, value], ...] with rising steps")
        return schedule

    return BeforeValidator(validate)


def first_fault(error: ValidationError) -> SettingError:
    detail = error.errors()[0]
    path, cause = detail["loc"], detail.get("ctx", {}).get("error")
    if isinstance(cause, SettingError):
        return cause.within(*path)
    if isinstance(cause, Exception):
        return SettingError(path, str(cause))
    if detail["type"] == "missing":
        return SettingError(path, "is missing" + (". Add `stop: {env_steps: 1e5}`." if path == ("stop",) else ""))
    expected = "should be a mapping" if detail["type"] in ("model_type", "dict_type") else detail["msg"]
    return SettingError(path, f"{expected.removeprefix('Input ')}, not {detail['input']!r:.80}")


def _exact(value: Any, dumped: Any, exclude_defaults: bool) -> Any:
    if isinstance(value, Settings):
        return value.as_data(exclude_defaults)
    if isinstance(value, list) and isinstance(dumped, list):
        return [_exact(entry, other, exclude_defaults) for entry, other in zip(value, dumped, strict=True)]
    is_plain = all(isinstance(leaf, str | int | float | None) for _, leaf in leaves(value))
    return value if isinstance(value, dict) and is_plain else dumped


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        ser_json_inf_nan="constants",
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, dict) and "lambda_" in cls.model_fields and "lambda_" not in values:
            # RLlib's underscore is there only for Python's sake.
            values = {"lambda_" if key == "lambda" else key: value for key, value in values.items()}
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise SettingError((key,), f"unknown setting. {suggest(key, cls.model_fields)}")
        return values

    @field_validator("*", mode="before")
    @classmethod
    def _match_choices_in_any_case(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if get_origin(annotation) is not Literal:
            return value
        choices = get_args(annotation)
        if str(value).lower() not in choices:
            raise ValueError(f"'{value}' is not a choice. {suggest(value, choices)}")
        return str(value).lower()

    def as_data(self, exclude_defaults: bool = False) -> dict[str, Any]:
        """Like a dump to JSON, but free-form mappings keep their integer keys, tuples and secrets."""
        data = self.model_dump(mode="json", exclude_defaults=exclude_defaults)
        return {name: _exact(getattr(self, name), dumped, exclude_defaults) for name, dumped in data.items()}

    def named_files(self) -> list[str]:
        """The files beside the spec that these settings name. They travel with the trial."""
        return []

    def refuse_unused(self, names: list[str], reason: str) -> None:
        """Raises if one of these settings was changed although it would have no effect."""
        for name in names:
            if getattr(self, name) != type(self).model_fields[name].get_default(call_default_factory=True):
                raise SettingError(name, f"has no effect {reason}")
