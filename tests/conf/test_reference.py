"""The reference pages keep up with the package."""

import re
from pathlib import Path

import kernelbook as kb
from kernelbook.cli import main

REFERENCE = Path(__file__).resolve().parents[2] / "docs" / "reference"


def test_every_public_name_is_in_the_api():
    text = (REFERENCE / "api.md").read_text(encoding="utf-8")
    documented = re.findall(r"^\.\. (?:auto\w+|py:\w+):: (?:[\w.]+\.)?(\w+)", text, re.MULTILINE)
    assert set(kb.__all__) - set(documented) == set()


def test_every_command_is_on_the_command_line_page():
    text = (REFERENCE / "command_line.md").read_text(encoding="utf-8")
    assert set(main.list_commands(None)) == set(re.findall(r"^## `(\w+)", text, re.MULTILINE))


def test_every_option_is_in_its_commands_section():
    text = (REFERENCE / "command_line.md").read_text(encoding="utf-8")
    for name in main.list_commands(None):
        section = text.partition(f"\n## `{name}`")[2].partition("\n## ")[0]
        command = main.get_command(None, name)
        commands = [command, *getattr(command, "commands", {}).values()]
        flags = {flag for each in commands for given in each.params for flag in given.opts}
        assert {flag for flag in flags if flag[0] == "-"} <= set(re.findall(r"-[\w-]+", section))
