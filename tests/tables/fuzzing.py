"""What makes a fuzz test bite: no refusal hides a fault, and most examples are read."""

import functools
import traceback
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from hypothesis import settings

import retadapt as ra

many = settings(max_examples=3 * settings().max_examples)
_SOURCE = Path(ra.__file__).parent
_FAULTS = (AssertionError, AttributeError, IndexError, KeyError, NameError, ZeroDivisionError)
_outcomes = Counter()


@contextmanager
def refusable():
    """Counts the example as read or refused. A fault that is dressed as a refusal is raised."""
    try:
        yield
    except ra.InputError as error:
        cause = error
        while cause := cause.__cause__:
            place = Path(traceback.extract_tb(cause.__traceback__)[-1].filename)
            # Loading the user's own code may raise anything.
            ours = place.is_relative_to(_SOURCE) and place.name != "_user_code.py"
            if ours and isinstance(cause, _FAULTS):
                raise cause from None
        _outcomes["refused"] += 1
    else:
        _outcomes["read"] += 1


def mostly_read(test):
    """Fails a fuzz test in which over half of the examples are refused, or none is."""

    @functools.wraps(test)
    def counted(*args, **kwargs):
        _outcomes.clear()
        test(*args, **kwargs)
        assert _outcomes["read"] > _outcomes["refused"] > 0, _outcomes

    return counted
