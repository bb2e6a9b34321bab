"""The reference pages agree with the code."""

import re
import runpy
from pathlib import Path

import pytest

from rl_service.cli import build_parser
from tests.helpers import experiment_of

DOCS = Path(__file__).parents[1] / "docs"


def read(page):
    return (DOCS / page).read_text(encoding="utf-8")


def test_the_settings_page_is_current():
    generated = runpy.run_path(str(DOCS / "generate_settings.py"))["render"]()
    assert read("settings.md") == generated, "run `python docs/generate_settings.py`"


def test_every_setting_is_explained():
    assert re.findall(r"^\| (`\w+`).*\|  \|$", read("settings.md"), re.MULTILINE) == []


def test_every_command_and_option_is_on_the_commands_page():
    [commands] = [action.choices for action in build_parser()._actions if action.choices]
    options = {option for command in commands.values() for option in re.findall(r"--[\w-]+", command.format_usage())}
    names = [*options, *(f"rl-service {command}" for command in commands)]
    assert [name for name in names if f"`{name}" not in read("commands.md")] == []


@pytest.mark.parametrize(
    "example", re.findall(r"```yaml\n(.*?)```", read("specs.md"), re.DOTALL), ids=lambda text: text[:30]
)
def test_each_example_on_the_specs_page_is_a_valid_spec(example):
    assert experiment_of(example).trials
