"""The public names and flags as data. Run this file to record today's in `interface.json`."""

import importlib
import inspect
import json
import sys
from pathlib import Path

import typer

# Each public module, and what must be installed to import it.
MODULES = {
    "retadapt": "numpy",
    "retadapt.theory": "numpy",
    "retadapt.torch": "torch",
    "retadapt.rl": "stable_baselines3",
}
FIXTURES = Path(__file__).parent.parent / "fixtures"
_SIGNS = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}


def public(names):
    return [name for name in names if not name.startswith("_")]


def is_made_by_users(thing):
    """Results, trainers and errors are handed to the user, so their constructors are private."""
    return not isinstance(thing, type) or not (
        issubclass(thing, Exception)
        or thing.__name__.endswith(("Result", "Trainer"))
        or getattr(thing, "_is_protocol", False)
    )


def members(thing):
    """A class's public methods and attributes, without those that a library gives it."""
    if not isinstance(thing, type):
        return {}
    own = [base for base in thing.__mro__ if base.__module__.startswith("retadapt")]
    names = {name for base in own for name in public(vars(base)) if not name.endswith("_request")}
    return {name: getattr(thing, name, None) for name in sorted(names)}


def parameters(thing):
    found = inspect.signature(thing).parameters
    return [found[name] for name in public(found) if name != "self"]


def _arguments(thing):
    """As in a signature: `name=default`, with `*` before those that have no position."""
    written = []
    for p in parameters(thing):
        if p.kind is p.KEYWORD_ONLY and "*" not in written:
            written.append("*")
        default = f"<{p.default.__name__}>" if inspect.isroutine(p.default) else repr(p.default)
        written.append(_SIGNS.get(p.kind, "") + p.name + f"={default}" * (p.default is not p.empty))
    return written


def names(module_name):
    module, found = importlib.import_module(module_name), {}
    for name in module.__all__:
        thing = getattr(module, name)
        called = inspect.isroutine(thing) or (isinstance(thing, type) and is_made_by_users(thing))
        found[name] = _arguments(thing) if called else []
        fields = {argument.partition("=")[0] for argument in found[name]}
        for key, member in members(thing).items():
            if key not in fields:
                found[f"{name}.{key}"] = _arguments(member) if inspect.isroutine(member) else []
    return found


def commands():
    """Each command's arguments, then its flags, with what they take and their defaults."""
    from retadapt._cli.app import app

    top, found = typer.main.get_command(app), {}
    for name, command in {"retadapt": top, **top.commands}.items():
        placed, flags = [], []
        for p in command.params:
            if p.param_type_name == "argument":
                placed.append(p.name + f"={p.default!r}" * (not p.required))
            else:
                takes = "" if p.is_flag else " VALUE" + "..." * p.multiple
                flags += [f"{flag}{takes}={p.default!r}" for flag in p.opts + p.secondary_opts]
        found[name] = [*placed, "*", *sorted(flags)]
    return found


def recorded(file="interface.json"):
    return json.loads((FIXTURES / file).read_text())


def part(name):
    return commands() if name == "commands" else names(name)


def broken(promised, found):
    """Every way in which a call written against `promised` could fail or change under `found`."""
    faults = [f"{name} is gone" for name in promised if name not in found]
    for name in sorted(promised.keys() & found.keys()):
        old, new = promised[name], found[name]
        placed = old[: old.index("*")] if "*" in old else old
        faults += [
            f"{name} no longer has {argument} at position {index}"
            for index, argument in enumerate(placed)
            if index >= len(new) or not _keeps(argument, new[index]) or "*" in new[:index]
        ]
        faults += [
            f"{name} no longer has {argument}"
            for argument in old[len(placed) + 1 :]
            if not any(_keeps(argument, other) for other in new)
        ]
        faults += [
            f"{name} now needs {argument}"
            for argument in new
            if "=" not in argument and not argument.startswith("*") and argument not in old
        ]
    return faults


def _keeps(old, new):
    """An argument that was required may gain a default."""
    return new == old or ("=" not in old and new.startswith(f"{old}="))


def text_of(whole):
    """JSON with one name to a line, so that a change reads well in a diff."""
    blocks = [
        f' "{title}": {{\n'
        + ",\n".join(f'  "{name}": {json.dumps(value)}' for name, value in entries.items())
        + "\n }"
        for title, entries in whole.items()
    ]
    return "{\n" + ",\n".join(blocks) + "\n}\n"


if __name__ == "__main__":
    today = {name: part(name) for name in [*MODULES, "commands"]}
    if faults := [fault for name, old in recorded().items() for fault in broken(old, today[name])]:
        sys.exit("\n".join(["The interface may only grow.", *faults]))
    (FIXTURES / "interface.json").write_text(text_of(today))
