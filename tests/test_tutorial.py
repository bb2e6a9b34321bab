"""The tutorial's files are saved, and its commands run, in the order of the page."""

import re
import shlex
from pathlib import Path

import pytest

from rl_service.cli import build_parser

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"


def follow(folder):
    """Yields each command once the files above it have been written."""
    for language, text in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        if language == "sh":
            yield from text.splitlines()
        elif name := re.match(r"# (\w+\.\w+)", text):
            with (folder / name[1]).open("a") as file:
                file.write(text)


def test_its_commands_parse_and_its_specs_are_valid(tmp_path, run_here):
    for program, *arguments in map(shlex.split, follow(tmp_path)):
        assert program == "python" or build_parser().parse_args(arguments)
    assert run_here("validate", "plain.yaml", "curious.yaml").count("3 trials") == 2


@pytest.mark.slow
def test_it_leads_from_an_env_to_an_exported_policy_that_solves_it(lab):
    printed = {}
    for command in follow(lab.work):
        printed[shlex.split(command)[1]] = lab.spawn("sh", "-c", command).finish()
    assert re.search(r"curious .* 3 of 3 ", printed["compare"]) and "Not drawn" not in printed["report"]
    assert (lab.work / "rl_results/reports/curious/figure1-two_rooms.pdf").exists()
    assert "Arrived after" in printed["play.py"] and "Deleted 1 trials" in printed["clean"]
    assert len(lab.folders("plain")) == len(lab.folders("curious")) == 3 and not lab.folders("plain.smoke")
