"""Reads YAML into mappings that remember where each key was written."""

import re
from pathlib import Path
from typing import Any

import yaml

from rl_service.credentials import Secret
from rl_service.errors import InputError, KeyPath

MAX_BYTES = 2**20
MAX_VALUES = 100_000
"""After aliases are expanded."""
MAX_DEPTH = 32
_TAG = "tag:yaml.org,2002:"
_MERGE_TAG, _TUPLE_TAG = f"{_TAG}merge", f"{_TAG}python/tuple"
_UNSUPPORTED_TAGS = {f"{_TAG}{name}" for name in ("set", "omap", "pairs", "binary")}


class Section(dict[Any, Any]):
    """A mapping with an origin, such as `spec.yaml:12`, for each key."""

    def __init__(self) -> None:
        super().__init__()
        self.origins: dict[Any, str] = {}

    def put(self, key: Any, value: Any, origin: str) -> None:
        self[key] = value
        self.origins[key] = origin

    def without(self, *keys: Any) -> Section:
        copy = Section()
        for key in self:
            if key not in keys:
                copy.put(key, self[key], self.origins[key])
        return copy


def origin_of(document: Any, path: KeyPath, default: str) -> str:
    """Where the deepest key of `path` that the document has was written."""
    for key in path:
        if isinstance(document, Section) and key in document:
            default = document.origins[key]
        elif not (isinstance(document, list) and isinstance(key, int) and key < len(document)):
            break
        document = document[key]  # type: ignore[index]
    return default


def plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: plain(entry) for key, entry in value.items()}
    return type(value)(map(plain, value)) if isinstance(value, list | tuple) else value


class _Loader(yaml.SafeLoader):
    """YAML 1.1 takes 1e-4 and 2e5 for text."""


def _decimal(loader: _Loader, node: yaml.ScalarNode) -> int:
    return int(node.value) if node.value.isdigit() else loader.construct_yaml_int(node)


def _scientific(loader: _Loader, node: yaml.ScalarNode) -> float | int:
    number = float(node.value.replace("_", ""))
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


class _Dumper(yaml.SafeDumper):
    """Writes what `parse` reads back exactly."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _as_tuple(dumper: _Dumper, value: tuple[Any, ...]) -> yaml.Node:
    return dumper.represent_sequence(_TUPLE_TAG, value, flow_style=True)


_SCIENTIFIC = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$")
_Dumper.add_representer(tuple, _as_tuple)
_Dumper.add_representer(Secret, lambda dumper, secret: dumper.represent_str(str(secret)))
_Dumper.add_implicit_resolver("!number", _SCIENTIFIC, "-+.0123456789")
_Loader.add_implicit_resolver("!number", _SCIENTIFIC, "-+.0123456789")
_Loader.add_constructor("!number", _scientific)
# A date in a description or an env's kwargs stays as it was typed, and 010 is ten.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)
_Loader.add_constructor("tag:yaml.org,2002:int", _decimal)


class _Reader:
    def __init__(self, text: bytes | str, source: str, numbered: bool) -> None:
        self.source, self.numbered = source, numbered
        self.loader = _Loader(text)
        self.values = 0

    def origin(self, mark: Any) -> str:
        return f"{self.source}:{mark.line + 1}" if self.numbered and mark else self.source

    def read(self, node: yaml.Node, path: KeyPath = ()) -> Any:
        self.values += 1
        if self.values > MAX_VALUES:
            raise InputError(f"{self.source}: its aliases expand past the limit of {MAX_VALUES:,} values")
        if len(path) > MAX_DEPTH:
            raise InputError(f"{self.origin(node.start_mark)}: nested past the limit of {MAX_DEPTH} levels")
        if node.tag in _UNSUPPORTED_TAGS:
            kind = node.tag.removeprefix(_TAG)
            raise InputError(
                f"{self.origin(node.start_mark)}: !!{kind} cannot be stored. Use a list, a mapping or text."
            )
        if node.tag == _TUPLE_TAG and isinstance(node, yaml.SequenceNode):
            return tuple(self.read(entry, (*path, i)) for i, entry in enumerate(node.value))
        if isinstance(node, yaml.ScalarNode) or not node.tag.endswith((":map", ":seq")):
            return self.loader.construct_object(node)
        if isinstance(node, yaml.SequenceNode):
            return [self.read(entry, (*path, i)) for i, entry in enumerate(node.value)]
        return self.read_mapping(node, path)

    def read_mapping(self, node: yaml.Node, path: KeyPath) -> Section:
        section, inherited = Section(), []
        for key_node, value_node in node.value:
            origin = self.origin(key_node.start_mark)
            if not isinstance(key_node, yaml.ScalarNode):
                raise InputError(f"{origin}: a key must be a plain name")
            key = self.read(key_node) if has_typed_keys(path) and key_node.tag != _MERGE_TAG else key_node.value
            value = self.read(value_node, (*path, key))
            if key_node.tag == _MERGE_TAG:
                inherited += value if isinstance(value, list) else [value]
            elif key in section:
                raise InputError(f"{origin}: '{key}' is repeated. It was first given at {section.origins[key]}.")
            else:
                section.put(key, value, origin)
        for parent in inherited:
            if not isinstance(parent, Section):
                raise InputError(f"{self.origin(node.start_mark)}: << needs a mapping")
            for key in parent:
                if key not in section:
                    section.put(key, parent[key], parent.origins[key])
        return section


def has_typed_keys(path: KeyPath) -> bool:
    """Keys are names, so a variant may be called `off` or `0.9`. Within a plug-in's own value, 1 is a number."""
    return not {"kwargs", "env_config"}.isdisjoint(path[:-1]) or "rewards" in path[:-2]


def dump(value: Any, compact: bool = False) -> str:
    """`compact` writes each innermost list and mapping in brackets, as people do."""
    style = None if compact else False
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=style, width=116)


def read_document(path: Path, source: str) -> Section:
    try:
        with path.open("rb") as file:
            document = parse(file.read(MAX_BYTES + 1), source)
    except OSError as error:
        raise InputError(f"{source}: {error.strerror}") from error
    if not isinstance(document, Section):
        raise InputError(f"{source}: a spec is a mapping with at least env, algorithm and stop")
    return document


def parse(text: bytes | str, source: str, numbered: bool = True, path: KeyPath = ()) -> Any:
    """`path` is where in a spec the text belongs."""
    if len(text) > MAX_BYTES:
        raise InputError(f"{source}: larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        reader = _Reader(text, source, numbered)
        node = reader.loader.get_single_node()
        return None if node is None else reader.read(node, path)
    except yaml.MarkedYAMLError as error:
        problem = " ".join(filter(None, [error.context and f"{error.context},", error.problem]))
        advice = " Indent with spaces, not tabs." if "'\\t'" in problem else ""
        if isinstance(text, bytes) and ":\N{NO-BREAK SPACE}".encode() in text:
            advice = " A colon is followed by a no-break space, as in text from a web page. Type a plain one."
        raise InputError(f"{reader.origin(error.problem_mark)}: not valid YAML: {problem}.{advice}") from error
    except yaml.reader.ReaderError as error:
        raise InputError(f"{source}: not UTF-8 text, at byte {error.position}. Save it as UTF-8.") from error
    except RecursionError as error:
        raise InputError(f"{source}: nested past the limit of {MAX_DEPTH} levels") from error
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{source}: not valid YAML: {error}") from error
