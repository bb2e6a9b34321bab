"""Works on every array of a batch at once. A batch is an array, None, or a dict or `Columns` of batches."""

from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Any, Self


class Columns:
    """The base of dataclasses whose fields are batches."""

    def map(self, function: Callable[[Any], Any]) -> Self:
        return map_columns(function, self)


def map_columns[T](function: Callable[[Any], Any], columns: T) -> T:
    mapped: Any = None
    if isinstance(columns, dict):
        mapped = {name: map_columns(function, column) for name, column in columns.items()}
    elif isinstance(columns, Columns):
        mapped = type(columns)(*[map_columns(function, column) for column in vars(columns).values()])
    elif columns is not None:
        mapped = function(columns)
    return mapped


def join_columns[T](join: Callable[[Any], Any], pieces: Sequence[T]) -> T:
    """Calls `join` on the list of each array's counterparts."""
    parts: Sequence[Any] = pieces
    joined: Any = None
    if isinstance(parts[0], dict):
        joined = {name: join_columns(join, [part[name] for part in parts]) for name in parts[0]}
    elif isinstance(parts[0], Columns):
        joined = type(parts[0])(**join_columns(join, [vars(part) for part in parts]))
    elif parts[0] is not None:
        joined = join(parts)
    return joined


def select[T](columns: T, index: Any) -> T:
    return map_columns(lambda x: x[index], columns)


def split_rows[T](columns: T, size: int) -> list[T]:
    """Consecutive batches of `size` rows, as views of the tensors."""
    return list(_cut(lambda x: x.split(size), columns))


def split_evenly[T](columns: T, count: int) -> list[T]:
    """`count` batches, for tensors that differ in length."""
    return list(_cut(lambda x: x.split(len(x) // count), columns))


def _cut(cut: Callable[[Any], Iterable[Any]], columns: Any) -> Iterable[Any]:
    if columns is None or (isinstance(columns, dict) and not columns):
        return repeat(columns)
    if isinstance(columns, dict):
        pieces = zip(*[_cut(cut, column) for column in columns.values()], strict=False)
        return (dict(zip(columns, piece, strict=True)) for piece in pieces)
    if isinstance(columns, Columns):
        return map(type(columns), *[_cut(cut, column) for column in vars(columns).values()], strict=False)
    return cut(columns)
