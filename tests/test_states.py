"""Files of states, as people save them."""

import numpy as np
import pytest

from rl_service.envs.make import probe_spaces
from rl_service.envs.settings import EnvSettings
from rl_service.errors import InputError
from rl_service.rewards.states import read_states, write_states


def read(folder, text):
    (folder / "states.csv").write_text(text, encoding="utf-8")
    return read_states(folder / "states.csv", probe_spaces(EnvSettings(id="rl_service/Navigation-v0")).parts)["obs"]


@pytest.mark.parametrize(
    "text",
    [
        "0.25,0.5\n1,0\n",
        "\ufeffx;y\r\n0,25;0,5\r\n1;0\r\n;\r\n",
        "#x y\n2.5e-1 0.5\n\n1 0\n# 2 rows\n",
        "My states\n0,1\n0.25,0.5\n1,0\n",
        "0\t1\n.25\t.5\n1\t0",
    ],
)
def test_every_dialect_gives_the_same_states(tmp_path, text):
    np.testing.assert_array_equal(read(tmp_path, text), [[0.25, 0.5], [1, 0]])


@pytest.mark.parametrize("cell", ["#DIV/0!", "#N/A", "#NAME?", "n/a"])
def test_a_row_with_an_error_is_refused_not_skipped(tmp_path, cell):
    with pytest.raises(InputError, match=r"line 2: .* is not a number"):
        read(tmp_path, f"x,y\n{cell},0.5\n1,0\n")


def test_text_below_the_numbers_is_named(tmp_path):
    with pytest.raises(InputError, match="line 2: 'the end' is not a number"):
        read(tmp_path, "0.25,0.5\nthe end\n")


def test_a_mark_of_thousands_is_not_taken_for_a_decimal_one(tmp_path):
    with pytest.raises(InputError, match="line 2: numbers have both points and commas"):
        read(tmp_path, '0.25,0.5\n"1,234",0\n')


def test_saved_states_that_look_like_a_header_are_kept(tmp_path):
    states = np.array([[0, 1], [0, 1], [0.5, 1]], np.float32)
    write_states(tmp_path / "saved.csv", {"obs": states})
    np.testing.assert_array_equal(read(tmp_path, (tmp_path / "saved.csv").read_text()), states)
