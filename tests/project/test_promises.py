"""Programs written against a release keep working, and runs saved by one keep opening."""

import importlib
import inspect
import json
import pkgutil
import re
import shutil

import pytest
import typer
from support import FIXTURES, ROOT, cli, cli_json

import retadapt as ra
from retadapt._cli.app import app

MODULES = {
    "retadapt": "numpy",
    "retadapt.theory": "numpy",
    "retadapt.torch": "torch",
    "retadapt.rl": "stable_baselines3",
}
INTERFACE = json.loads((FIXTURES / "interface.json").read_text())
SAVED = sorted(FIXTURES.glob("format-*/*"))


def public(names):
    return [name for name in names if not name.startswith("_")]


def surface(thing):
    """Its arguments in order, then a class's own methods and properties."""
    if not callable(thing) or thing is ra.InputError:
        return ""
    members = []
    if isinstance(thing, type):
        own = [vars(base) for base in thing.__mro__ if base.__module__.startswith("retadapt")]
        members = sorted(
            {name for names in own for name in public(names) if not name.startswith("set_")}
        )
    arguments = public(inspect.signature(thing).parameters)
    made_for_users = thing.__name__.endswith(("Result", "Trainer"))
    return " ".join(
        [*([] if made_for_users else arguments), *(f".{m}" for m in members if m not in arguments)]
    )


def flags():
    commands = typer.main.get_command(app).commands
    return {
        name: " ".join(
            sorted(o for p in c.params for o in p.opts + p.secondary_opts if o.startswith("--"))
        )
        for name, c in commands.items()
    }


@pytest.mark.parametrize("name", MODULES)
def test_the_public_names_are_those_promised_and_all_are_documented(name):
    pytest.importorskip(MODULES[name])
    module = importlib.import_module(name)
    assert {key: surface(getattr(module, key)) for key in module.__all__} == INTERFACE[name]
    assert set(public(vars(module))) <= {*module.__all__, "theory", "torch", "rl"}
    page = (
        ROOT / "docs" / ("theory.md" if name.endswith("theory") else "reference.md")
    ).read_text()
    for key in module.__all__:
        assert f"`{key}`" in page
        assert key == "__version__" or not inspect.getdoc(getattr(module, key)).startswith(
            f"{key}("
        )


def test_no_module_is_public_by_accident():
    found = {
        f"{package}.{module.name}"
        for package in MODULES
        for module in pkgutil.iter_modules([str(ROOT / "src" / package.replace(".", "/"))])
        if not module.name.startswith("_")
    }
    assert found == MODULES.keys() - {"retadapt"}


def test_the_flags_are_those_promised_and_all_are_documented():
    assert flags() == INTERFACE["commands"]
    manual = " ".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert set(" ".join(flags().values()).split()) <= set(re.findall(r"--[a-z-]+", manual))


def keys(data, prefix=""):
    if isinstance(data, list):
        return {key for item in data for key in keys(item, prefix)}
    items = data.items() if isinstance(data, dict) else ()
    return {
        key for name, value in items for key in (prefix + name, *keys(value, f"{prefix}{name}."))
    }


@pytest.mark.parametrize("folder", SAVED, ids=lambda folder: f"{folder.parent.name} {folder.name}")
def test_a_saved_run_opens_whole_and_its_command_still_gives_its_keys(folder, tmp_path):
    stored, result = json.loads((folder / "result.json").read_text()), ra.load(folder)
    assert result.to_dict() == stored
    assert all(result.to_frame(name).height for name in stored["frames"])
    shutil.copytree(folder, tmp_path / "copy")
    assert cli("report", tmp_path / "copy").exit_code == 0
    assert "<svg" in (tmp_path / "copy/report.html").read_text()
    promised = {key: value for key, value in stored.items() if key not in ("run", "terms")}
    assert keys(promised) <= keys(cli_json(*stored["command"].split()[1:]))


def test_there_is_a_saved_run_of_every_kind_and_format():
    from retadapt._load import _CLASSES
    from retadapt._runs.store import FORMAT

    found = {(folder.parent.name, ra.load(folder).to_dict()["kind"]) for folder in SAVED}
    assert found == {
        (f"format-{number + 1}", kind) for number in range(FORMAT) for kind in _CLASSES
    }
