"""Everything public says what it takes and gives, and shows an example that runs."""

import doctest
import importlib
import inspect
import re

import matplotlib.pyplot as plt
import pytest

from tests.project import surface

# A module's names are listed without importing it, since its extra may be missing.
NAMES = [
    (module, name)
    for module in surface.MODULES
    for name in surface.recorded()[module]
    if "." not in name and name != "__version__"
]
_EXTRAS = {"Pretrained": "transformers", "mt10": "metaworld"}
_SLOW = {"retadapt.torch", "retadapt.rl"}


def section(text, title):
    found = re.search(rf"^{title}\n-+\n(.*?)(?=^\w[\w ]*\n-{{3,}}$|\Z)", text, re.S | re.M)
    return found[1] if found else ""


def described(text):
    """The names that have an entry with a description below it."""
    entries = section(text, "Parameters") + section(text, "Attributes")
    heads = re.findall(r"^(\S[^:\n]*)(?::.*(?:\\\n.*)?)?\n +\S", entries, re.M)
    return {name for head in heads for name in re.findall(r"\w+", head)}


def lent(text, module):
    """A class may name the public one whose keyword arguments it shares, and not repeat them."""
    home, names = (
        importlib.import_module(module),
        re.findall(r"`(\w+)`", section(text, "Parameters")),
    )
    others = [getattr(home, name) for name in names if name in home.__all__]
    return {
        p for other in others if isinstance(other, type) for p in described(inspect.getdoc(other))
    }


def faults(name, thing, needs_example=True, module="retadapt"):
    text = inspect.getdoc(thing) or ""
    if not text or text.startswith(f"{name}("):
        return [f"{name} has no docstring"]
    found = []
    if surface.is_made_by_users(thing):
        known = described(text) | (lent(text, module) if isinstance(thing, type) else set())
        wanted = [p.name for p in surface.parameters(thing)]
        found += [f"{name} does not describe {p}" for p in wanted if p not in known]
    gives = inspect.isroutine(thing) and inspect.signature(thing).return_annotation
    if gives and gives != "None" and not section(text, "(?:Returns|Yields)"):
        found.append(f"{name} does not say what it returns")
    if needs_example and ">>>" not in section(text, "Examples"):
        found.append(f"{name} has no example")
    return found


def public_object(module, name):
    pytest.importorskip(surface.MODULES[module])
    return getattr(importlib.import_module(module), name)


@pytest.mark.parametrize("module", surface.MODULES)
def test_every_parameter_and_result_is_described_with_an_example(module):
    found = []
    for name in (name for home, name in NAMES if home == module):
        thing = public_object(module, name)
        if not (inspect.isroutine(thing) or isinstance(thing, type)):
            continue
        found += faults(name, thing, module=module)
        for key, member in surface.members(thing).items():
            if inspect.isroutine(member):
                found += faults(f"{name}.{key}", member, needs_example=False)
            elif isinstance(member, property) and not inspect.getdoc(member):
                found.append(f"{name}.{key} has no docstring")
    assert not found, "\n".join(found)


def test_a_thin_docstring_is_found_out():
    def scale(x, factor=2) -> float:
        """Multiplies x by a factor.

        Parameters
        ----------
        x : float
            A number.
        factor : float
        """

    assert faults("scale", scale) == [
        "scale does not describe factor",
        "scale does not say what it returns",
        "scale has no example",
    ]


@pytest.mark.parametrize(
    ("module", "name"),
    [pytest.param(*pair, marks=[pytest.mark.slow] * (pair[0] in _SLOW)) for pair in NAMES],
)
def test_an_example_gives_what_it_shows(module, name, tmp_path, monkeypatch):
    thing = public_object(module, name)
    pytest.importorskip(_EXTRAS.get(name, "retadapt"))
    monkeypatch.chdir(tmp_path)
    runner, report = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS), []
    # With no globals, an example must import whatever it uses.
    for test in doctest.DocTestFinder().find(thing, name, globs={}):
        assert not any(example.options.get(doctest.SKIP) for example in test.examples)
        runner.run(test, out=report.append)
    plt.close("all")
    assert not runner.failures, "".join(report)
