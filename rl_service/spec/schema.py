"""A JSON Schema of specs, made from the settings classes, for completion and errors in a YAML editor.

It accepts all that `validate` does. It cannot see what depends on several settings, or on an env.
"""

from typing import Any

from rl_service.algorithms.registry import ALGORITHMS
from rl_service.envs.settings import EnvSettings, Reading, WrapperSettings
from rl_service.rewards.registry import BUILT_IN, reward_class
from rl_service.settings import Settings
from rl_service.spec.editing import SEARCHES
from rl_service.spec.figures import FIGURES
from rl_service.spec.model import Overview, Repeats, TrialSettings
from rl_service.spec.scheduler import Search

type Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_NULL: Schema = {"type": "null"}
_PLUG_IN = "^.+:.+$"
# A reader of YAML 1.1 takes 1e-4 for text.
_NUMBER_AS_TEXT: Schema = {"type": "string", "pattern": r"^[-+]?[\d_.]+([eE][-+]?\d+)?$"}
# Pydantic keeps its own names for bounds that come after a validator.
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
# Where a name alone stands for a mapping or a list.
_BARE_NAMES = {cls.__name__: _TEXT for cls in (Reading, WrapperSettings)} | {Search.__name__: {"enum": ["optuna"]}}
_BARE_NAME_FIELDS = ("read_as", "encoder", "curves", "y_label")


def spec_schema() -> Schema:
    arm = _fields(TrialSettings) | _fields(Repeats) | {"algorithm": _algorithm(), "rewards": _rewards()}
    arm["seeds"] = _either(arm["seeds"], {"type": "integer", "minimum": 1})
    arm["env"] = _setting(_section(_fields(EnvSettings)))
    arm["stop"] = _either(*(option | {"patternProperties": {"/": {}}} for option in arm["stop"]["anyOf"][:1]), _NULL)
    overview = _fields(Overview)
    figures = [_section(_fields(cls), cls.__doc__) | {"required": [kind]} for kind, cls in FIGURES.items()]
    overview["figures"] = {"description": overview["figures"]["description"], "items": {"anyOf": figures}}
    references = {name: {"$ref": f"#/definitions/{name}"} for name in arm}
    variants = _named(_section(references), "Named changes to the spec, each of which is run.")
    profile = references | overview | {"variants": variants}
    top = _section(profile | {"profiles": _named(_section(profile), "Named changes, chosen with --profile.")})
    values = {"type": "array", "minItems": 1}
    search = _section(dict.fromkeys(SEARCHES, values)) | {"minProperties": 1, "maxProperties": 1}
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "An rl-service spec"}
    return head | top | {"definitions": arm | {"sampled": search}}


def meaning_of(settings: type[Settings], name: str) -> str:
    """A subclass that only changes a default inherits the words."""
    fields = (getattr(parent, "model_fields", {}).get(name) for parent in settings.__mro__)
    return " ".join(next((field.description for field in fields if field and field.description), "").split())


def _fields(settings: type[Settings]) -> dict[str, Schema]:
    schema = settings.model_json_schema()
    fields = _loosened(schema, schema.get("$defs", {}))["properties"]
    return {name: field | {"description": meaning_of(settings, name)} for name, field in fields.items()}


def _loosened(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    """With references written out, and with the other ways in which a spec may give each value."""
    if name := schema.get("$ref", "").rpartition("/")[2]:
        inner = _loosened(definitions[name], definitions)
        return _either(inner, _BARE_NAMES[name]) if name in _BARE_NAMES else inner
    # Nothing is required, since a variant or a profile gives only what it changes.
    kept = {_BOUNDS.get(key, key): value for key, value in schema.items() if key not in ("title", "required")}
    for key in kept.keys() & {"items", "additionalProperties"}:
        kept[key] = _loosened(kept[key], definitions) if isinstance(kept[key], dict) else kept[key]
    for key in kept.keys() & {"anyOf", "prefixItems"}:
        kept[key] = [_loosened(option, definitions) for option in kept[key]]
    if "prefixItems" in kept:
        kept["items"] = kept.pop("prefixItems")
    if "properties" in kept:
        fields = {name: _loosened(field, definitions) for name, field in kept["properties"].items()}
        kept["properties"] = {
            n: _setting(_either(f, _TEXT) if n in _BARE_NAME_FIELDS else f) for n, f in fields.items()
        }
    if choices := kept.get("enum"):
        return _either(kept, {"type": "string", "pattern": f"^({'|'.join(map(_in_any_case, choices))})$"})
    is_number = kept.get("type") in ("number", "integer")
    return _setting(_either(kept, _NUMBER_AS_TEXT)) if is_number else kept


def _algorithm() -> Schema:
    """A variant may leave out `name`, so without one the settings of any algorithm will do."""
    by_name = {name: _fields(cls) for name, cls in ALGORITHMS.items()}
    names = _either(
        {"enum": list(ALGORITHMS)}, {"pattern": f"^({'|'.join(map(_in_any_case, ALGORITHMS))})$|{_PLUG_IN}"}
    )
    every: dict[str, Any] = {}
    rules = []
    for name, fields in by_name.items():
        fields |= {"name": {}} | ({"lambda": fields["lambda_"]} if "lambda_" in fields else {})
        every |= {key: {"description": field.get("description", "")} for key, field in fields.items()}
        rules.append({"if": {"properties": {"name": {"const": name}}, "required": ["name"]}, "then": _section(fields)})
    rules.append({"if": {"not": {"required": ["name"]}}, "then": {"properties": every}})
    return _setting({"type": "object", "properties": {"name": _setting(names)}, "allOf": rules})


def _rewards() -> Schema:
    built_in = {name: _setting(_section(_fields(reward_class(name).Settings))) for name in BUILT_IN}
    others: Schema = {_PLUG_IN: {}, f"^({'|'.join(map(_in_any_case, BUILT_IN))})$": {}}
    return _setting(_section(built_in, "The agent gets these and no others.") | {"patternProperties": others})


def _section(properties: dict[str, Schema], description: str | None = None) -> Schema:
    section = {"type": "object", "properties": properties, "additionalProperties": False}
    return section | ({"description": " ".join(description.split())} if description else {})


def _named(section: Schema, description: str) -> Schema:
    return {"description": description, "type": ["object", "null"], "additionalProperties": _either(section, _NULL)}


def _setting(schema: Schema) -> Schema:
    """Any value may be searched over, or be removed with null."""
    return _either(schema, {"$ref": "#/definitions/sampled"}, _NULL)


def _either(first: Schema, *others: Schema) -> Schema:
    notes = {key: first[key] for key in ("description", "default") if key in first}
    options = [*first.get("anyOf", [{k: v for k, v in first.items() if k not in notes}]), *others]
    return notes | {"anyOf": [option for index, option in enumerate(options) if option not in options[:index]]}


def _in_any_case(word: object) -> str:
    return "".join(f"[{letter}{letter.upper()}]" if letter.isalpha() else letter for letter in str(word))
