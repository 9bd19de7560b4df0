"""What surrounds every command: its output, its errors and its exit status."""

import contextlib
import os
import shlex
import sys
from collections.abc import Callable
from typing import Any

import typer

from retadapt._errors import InputError, command_line
from retadapt._text import printable

# These change no result, so the command that repeats a run leaves them out.
_RUNNING = {"--jobs": 1, "--scheduler": 1, "--out": 1, "--json": 0}


@command_line()
def run(call: Callable[[], Any], as_json: bool, out: str | None) -> Any:
    from retadapt._runs.progress import Invocation, announce, invocation

    token = invocation.set(Invocation(_command(sys.argv[1:])))
    try:
        with contextlib.redirect_stdout(sys.stderr):  # A user's model may print.
            result = call()
        announce(result.notices)
    except InputError as error:
        _fail(str(error))
    except MemoryError:
        _fail("This run needs more memory than there is. Use fewer rows, columns, seeds or --jobs.")
    except KeyboardInterrupt:
        advice = (
            f"Finished work is in {out}; the same command resumes."
            if out
            else "With --out DIR, a run can resume."
        )
        print(f"\nInterrupted. {advice}", file=sys.stderr, flush=True)
        os._exit(130)  # A compiled loop in another thread cannot be asked to stop.
    finally:
        invocation.reset(token)
    if not as_json and result.notices:
        print(file=sys.stderr)
    print(result.to_json() if as_json else result.summary(), flush=True)
    if out:
        print(f"\nThe report is {printable(os.path.join(out, 'report.html'))}", file=sys.stderr)
    return result


def _fail(message: str) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)
    raise typer.Exit(2)


def _command(arguments: list[str]) -> str:
    kept, remaining = [], iter(arguments)
    for argument in remaining:
        flag, equals, _ = argument.partition("=")
        if flag not in _RUNNING:
            kept.append(argument)
        elif _RUNNING[flag] and not equals:
            next(remaining, None)
    return shlex.join(["retadapt", *kept])
