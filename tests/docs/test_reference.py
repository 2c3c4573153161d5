"""docs/reference.md lists exactly the commands, options and Python names that exist."""

import inspect
import re
from pathlib import Path

import pytest
import typer.main

import adaptive_nv
from adaptive_nv.cli.main import build_app

TEXT = (Path(__file__).parents[2] / "docs/reference.md").read_text(encoding="utf-8")


def test_each_command_has_a_row_with_exactly_its_options():
    rows = re.findall(r"^\| `adaptive-nv (\w+)(.*)$", TEXT, re.MULTILINE)
    documented = {name: {"--json", *re.findall(r"--[a-z][\w-]*", row)} for name, row in rows}
    real = {
        name: {option for parameter in command.params for option in parameter.opts if option.startswith("--")}
        for name, command in typer.main.get_command(build_app()).commands.items()
    }
    assert documented == real


@pytest.mark.parametrize("name", adaptive_nv.__all__)
def test_each_public_name_is_described(name):
    assert re.search(rf"`{name}\b", TEXT)


def test_each_signature_is_the_real_one():
    owners = {"controller": adaptive_nv.Controller, "client": adaptive_nv.Client, "model": adaptive_nv.Whitebox}
    signatures = re.findall(r"^\| `(?:(\w+)\.)?(\w+)\((.*?)\)`", TEXT, re.MULTILINE)
    assert len(signatures) > 15
    for owner, name, arguments in signatures:
        parameters = inspect.signature(getattr(owners.get(owner, adaptive_nv), name)).parameters
        assert re.findall(r"(?:^|, )(\w+)", arguments) == [p for p in parameters if p != "self"], name
