"""How profiles, `--set` and variants change a document."""

import re
from collections.abc import Iterator
from typing import Any

from rl_service.credentials import names_a_credential, redact
from rl_service.errors import InputError, KeyPath, suggest
from rl_service.spec.document import Section, has_typed_keys, parse

SEARCHES = ("grid_search", "choice", "uniform", "loguniform")
_IDENTIFYING_KEYS = {"algorithm": "name", "env": "id"}


def is_search(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1 and next(iter(value)) in SEARCHES


def merge(base: Section, edits: Section, is_variant: bool = False) -> Section:
    """Key by key. Null removes an entry. Another algorithm or env replaces its section, as do a variant's rewards."""
    merged = base.without()
    for key, value in edits.items():
        old, origin = base.get(key), edits.origins[key]
        if is_variant and key == "rewards" and isinstance(value, Section):
            merged.put(key, value, origin)
        elif value is None:
            merged = merged.without(key)
        elif key == "variants" and isinstance(value, Section):
            merged.put(key, _merge_variants(old if isinstance(old, Section) else Section(), value), origin)
        elif isinstance(value, Section) and not is_search(value):
            keeps_old = isinstance(old, Section) and not is_search(old) and not _replaces(key, old, value)
            merged.put(key, merge(old if keeps_old else Section(), value), origin)  # type: ignore[arg-type]
        else:
            merged.put(key, value, origin)
    return merged


def _merge_variants(variants: Section, edits: Section) -> Section:
    merged = variants.without(*(name for name, edit in edits.items() if edit is None))
    for name, edit in edits.items():
        if edit is not None:
            merged.put(name, _compose(variants.get(name), edit, (name,)), edits.origins[name])
    return merged


def _compose(first: Any, second: Any, path: KeyPath) -> Any:
    """Two edits as one. Nulls are kept, to remove their entries when the variant is applied."""
    both_sections = isinstance(first, Section) and isinstance(second, Section)
    if not both_sections or is_search(first) or is_search(second) or _replaces(path[-1], first, second):
        return second
    if path[1:] == ("rewards",):
        return merge(first, second)
    composed = first.without()
    for key, value in second.items():
        composed.put(key, _compose(first.get(key), value, (*path, key)), second.origins[key])
    return composed


def _replaces(key: Any, old: Section, new: Section) -> bool:
    if key == "stop":
        return ("episodes" in old and "env_steps" in new) or ("env_steps" in old and "episodes" in new)
    identifier = _IDENTIFYING_KEYS.get(key)
    return identifier in old and identifier in new and str(old[identifier]).lower() != str(new[identifier]).lower()


def apply_set(document: Section, assignment: str) -> tuple[Section, str | None]:
    """Applies `a.b=value`. Also returns the origin to look for in the trials, unless it removed an entry."""
    dotted, equals, text = assignment.partition("=")
    is_secret = any(map(names_a_credential, re.findall(r"\w+", dotted) + re.findall(r"(\w+)\W?:", text)))
    origin = f"--set {dotted}=***" if is_secret else redact(f"--set {assignment}")
    if not equals or not dotted.strip() or not text.strip():
        raise InputError(f"{origin}: write it as a.b=value")
    names = _split(dotted.strip(), document)
    path = tuple(parse(str(key), origin) if has_typed_keys(names[:i]) else key for i, key in enumerate(names))
    value = parse(text, origin, numbered=False, path=path)
    variants = document.get("variants") or {}
    if path[0] == "variants" and len(path) > 2:
        if path[1] not in variants:
            raise InputError(f"{origin}: there is no variant '{path[1]}'. {suggest(path[1], variants)}")
        if path[2] == "rewards" and len(path) > 3 and "rewards" not in (variants[path[1]] or {}):
            # A variant's rewards replace the section whole, so editing one starts from the spec's.
            inherited = document.get("rewards") or parse("{task: {}}", origin, numbered=False)
            document = merge(document, _nest(path[:3], inherited, origin))
    if value is None and not _exists(document, path):
        raise InputError(f"{origin}: there is no such entry to remove")
    return merge(document, _nest(path, value, origin)), None if value is None else origin


def _split(dotted: str, document: Any) -> KeyPath:
    """Splits at dots, except within a key that has one, such as `my_rewards.py:Name` or `gamma0.9`."""
    path: list[str] = []
    for piece in dotted.split("."):
        if path and piece.startswith("py:"):
            path[-1] += f".{piece}"
        else:
            path.append(piece)
    variants = (document.get("variants") or {}) if path[0] == "variants" else {}
    for name in sorted(variants, key=lambda name: -len(str(name))):
        if f"{dotted}.".startswith(f"variants.{name}."):
            return ("variants", name, *path[2 + name.count(".") :])
    return tuple(path)


def _nest(path: KeyPath, value: Any, origin: str) -> Section:
    for key in reversed(path):
        section = Section()
        section.put(key, value, origin)
        value = section
    return value


def _exists(document: Section, path: KeyPath) -> bool:
    if path[0] == "variants" and len(path) > 2 and _exists(document, path[2:]):
        return True
    return any(found == path for found, _, _ in walk(document))


def walk(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any, str | None]]:
    """The path, value and origin of every entry. A search is one entry."""
    if isinstance(value, Section | list) and not is_search(value):
        for key, entry in value.items() if isinstance(value, Section) else enumerate(value):
            yield (*path, key), entry, value.origins[key] if isinstance(value, Section) else None
            yield from walk(entry, (*path, key))


def replace_at(document: Any, path: KeyPath, value: Any) -> Any:
    if not path:
        return value
    copy = document.without() if isinstance(document, Section) else list(document)
    copy[path[0]] = replace_at(document[path[0]], path[1:], value)  # type: ignore[index]
    return copy
