"""Files of states: one observation a row, with its entries flattened side by side."""

import csv
import math
import re
from pathlib import Path

import numpy as np
import torch

from rl_service.envs.spaces import Arrays, Part
from rl_service.errors import InputError
from rl_service.networks.inputs import Tensors

MAX_FILE_BYTES = 2**30
# Not a spreadsheet's #N/A or #DIV/0!, whose row would silently go missing.
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")
_OUR_TITLE = "# states"


def write_states(file: Path, states: Arrays) -> None:
    columns = [array.reshape(len(array), -1) for array in states.values()]
    if file.suffix.lower() == ".csv":
        np.savetxt(file, np.concatenate(columns, 1), fmt="%.9g", delimiter=",", header=_OUR_TITLE, comments="")
    else:
        with file.open("wb") as stream:
            np.save(stream, next(iter(states.values())) if len(states) == 1 else np.concatenate(columns, 1))


def read_states(file: Path, parts: dict[str, Part]) -> Tensors:
    if not file.is_file():
        raise InputError(f"{file}: there is no such file")
    if file.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{file.name} is past the limit of {MAX_FILE_BYTES >> 30} GiB")
    try:
        table = np.load(file).astype(np.float32) if file.suffix.lower() == ".npy" else _read_csv(file)
    except (ValueError, EOFError, csv.Error) as error:
        raise InputError(f"{file.name}: {error}") from error
    widths = [math.prod(part.shape) for part in parts.values()]
    if table.size == 0 or table.ndim == 0:
        raise InputError(f"{file.name} holds no states")
    table = table.reshape(len(table), -1)
    if table.shape[1] != sum(widths):
        raise InputError(f"{file.name} has {table.shape[1]} values a row, and the env's states have {sum(widths)}")
    if not np.isfinite(table).all():
        raise InputError(f"{file.name}: state {np.isfinite(table).all(1).argmin() + 1} is not finite")
    states = {}
    for (name, part), values in zip(parts.items(), np.split(table, np.cumsum(widths)[:-1], 1), strict=True):
        # Shares of a whole number would be rounded away.
        dtype = part.dtype if (values == values.astype(part.dtype)).all() else np.float32
        states[name] = torch.from_numpy(values.astype(dtype).reshape(-1, *part.shape))
    return states


def _read_csv(file: Path) -> np.ndarray:
    """Skips blank lines, comments, and any title or header above the first row of numbers."""
    lines = file.read_text(encoding="utf-8-sig").replace("\N{MINUS SIGN}", "-").splitlines()
    last = next((line for line in reversed(lines) if re.search(r"\d", line) and not _COMMENT.match(line)), "")
    delimiter = next((mark for mark in ";\t," if mark in last), " ")
    rows: list[list[float]] = []
    marks: set[str] = set()
    may_have_header = lines[:1] != [_OUR_TITLE]
    for number, cells in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1):
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if not cells or _COMMENT.match(cells[0]):
            continue
        if not rows and not any(map(_is_number, cells)):
            continue
        is_header, may_have_header = may_have_header and _counts_columns(cells), False
        if is_header:
            continue
        for cell in cells:
            if not _is_number(cell):
                raise ValueError(f"line {number}: '{cell}' is not a number")
        if rows and len(cells) != len(rows[0]):
            raise ValueError(f"line {number} has {len(cells)} values, and earlier lines have {len(rows[0])}")
        marks |= {mark for mark in ".," if any(mark in cell for cell in cells)}
        if len(marks) > 1:
            raise ValueError(f"line {number}: numbers have both points and commas. Leave out any marks of thousands")
        rows.append([_number(cell) for cell in cells])
    return np.array(rows, np.float32)


def _counts_columns(cells: list[str]) -> bool:
    """The header that pandas writes for unnamed columns."""
    return len(cells) > 1 and cells == [str(i) for i in range(len(cells))]


def _number(cell: str) -> float:
    """A comma within a value is its decimal mark."""
    return float(cell.replace(",", "."))


def _is_number(cell: str) -> bool:
    try:
        _number(cell)
    except ValueError:
        return False
    return True
