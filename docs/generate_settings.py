"""Writes settings.md from the settings classes. Run `python docs/generate_settings.py` after changing one."""

import inspect
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from rl_service.algorithms.registry import ALGORITHMS
from rl_service.algorithms.settings import AlgorithmSettings
from rl_service.rewards.base import RewardSettings
from rl_service.rewards.registry import BUILT_IN, reward_class
from rl_service.settings import Settings
from rl_service.spec.figures import FIGURES, FigureSettings
from rl_service.spec.model import Overview, Repeats, TrialSettings
from rl_service.spec.schema import meaning_of

PAGE = Path(__file__).with_name("settings.md")
INTRODUCTION = """# Settings

Every setting of a spec, with its default. [specs.md](specs.md) explains how they combine.
`python docs/generate_settings.py` writes this page from the classes that check specs.
"""
_TYPE_NAMES = {"integer": "whole number", "string": "text", "boolean": "true or false", "object": "mapping"}
# Pydantic keeps its own names for bounds that come after a validator. Those are the tighter ones.
_BOUNDS = {"minimum": "≥", "ge": "≥", "exclusiveMinimum": ">", "gt": ">", "maximum": "≤", "le": "≤", "lt": "<"}


def describe_type(schema: dict[str, Any]) -> str:
    """A JSON schema in a few words."""
    if "anyOf" in schema:
        return " or ".join(describe_type(option) for option in schema["anyOf"] if option.get("type") != "null")
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{choice}`" for choice in schema.get("enum") or [schema["const"]])
    kind = schema.get("type", "object")
    if kind == "array":
        if "prefixItems" in schema:
            return f"[{', '.join(map(describe_type, schema['prefixItems']))}]"
        return f"list of {describe_type(schema['items'])}"
    limits = {sign: schema[key] for key, sign in _BOUNDS.items() if key in schema}
    bounds = ", ".join(f"{sign} {limit:,.12g}" for sign, limit in limits.items())
    return f"{_TYPE_NAMES.get(kind, kind)} {bounds}".strip()


def describe_default(settings: type[Settings], name: str) -> str:
    field = settings.model_fields[name]
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    return "" if default in (None, "") or isinstance(default, Settings) else f"`{json.dumps(default)}`".replace('"', "")


def rows(settings: type[Settings], names: list[str]) -> Iterator[str]:
    schemas = settings.model_json_schema()["properties"]
    for name in names:
        cells = [f"`{name}`", describe_type(schemas[name]), describe_default(settings, name)]
        yield "| " + " | ".join([*cells, meaning_of(settings, name).replace("|", r"\|")]) + " |"


def section(heading: str, summary: str | None, body: list[str]) -> str:
    table = ["| Setting | Type | Default | Meaning |", "| --- | --- | --- | --- |", *body] if body else []
    return "\n\n".join(filter(None, [heading, inspect.cleandoc(summary or ""), "\n".join(table)])) + "\n"


def own_rows(settings: type[Settings], base: type[Settings] = Settings) -> list[str]:
    """Leaves out what `base` has with the same default."""
    inherited = {name: describe_default(base, name) for name in base.model_fields}
    return list(rows(settings, [n for n in settings.model_fields if inherited.get(n) != describe_default(settings, n)]))


def settings_in(annotation: Any) -> type[Settings] | None:
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        return annotation
    return next(filter(None, map(settings_in, get_args(annotation))), None)


def nested_sections(settings: type[Settings], prefix: str = "") -> Iterator[str]:
    for name, field in settings.model_fields.items():
        inner = settings_in(field.annotation)
        # Its env has the settings of the top-level one.
        if inner and inner not in (AlgorithmSettings, FigureSettings) and prefix != "evaluation.":
            yield section(f"## `{prefix}{name}`", inner.__doc__, own_rows(inner))
            yield from nested_sections(inner, f"{prefix}{name}.")


def sections() -> Iterator[str]:
    top = (TrialSettings, Repeats, Overview)
    described = [row for cls in top for row in rows(cls, [n for n in cls.model_fields if meaning_of(cls, n)])]
    yield section("## Top level", "Beside `variants`, `profiles` and the sections below.", described)
    for settings in top:
        yield from nested_sections(settings)

    yield section("## `figures`", "Every kind of figure has these.", own_rows(FigureSettings))
    for kind, figure in FIGURES.items():
        yield section(f"### `{kind}`", figure.__doc__, own_rows(figure, FigureSettings))

    yield section("## `algorithm`", "`name` picks one of these, and with it the other settings.", [])
    names = defaultdict(list)
    for name, algorithm in ALGORITHMS.items():
        names[algorithm].append(f"`{name}`")
    for algorithm, its_names in names.items():
        actions = f"Actions: {' and '.join(algorithm.takes_actions)}."
        summary = f"{inspect.cleandoc(algorithm.__doc__ or '')} {actions}".strip()
        yield section(f"### {', '.join(its_names)}", summary, own_rows(algorithm, AlgorithmSettings))

    yield section("## `rewards`", "Every reward has these, yours too.", own_rows(RewardSettings))
    for name in BUILT_IN:
        reward = reward_class(name)
        summary = (inspect.getmodule(reward).__doc__ or "").partition("\n\n")[0]
        yield section(f"### `{name}`", summary, own_rows(reward.Settings, RewardSettings))


def render() -> str:
    return "\n".join([INTRODUCTION, *sections()])


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
