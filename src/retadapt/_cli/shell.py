"""What surrounds every command: its output, its errors and its exit status."""

import contextlib
import errno
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NoReturn, TypeVar

from retadapt._errors import InputError, command_line
from retadapt._text import printable

if TYPE_CHECKING:
    from retadapt._results.result import Result

_R = TypeVar("_R", bound="Result")
# These change no result, so the command that repeats a run leaves them out.
_RUNNING = {"--jobs": 1, "--scheduler": 1, "--out": 1, "--json": 0}
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def run(call: Callable[[], _R], as_json: bool, out: str | None) -> _R:
    """Prints the call's result and returns it, or ends the command with the reason why not."""
    from retadapt._runs.progress import Invocation, announce, invocation

    token = invocation.set(Invocation(_command(sys.argv[1:])))
    try:
        with guarded():
            announce(_overruled(sys.argv[1:]))
            with contextlib.redirect_stdout(sys.stderr):  # A user's model may print.
                result = call()
            announce(result.notices)
            if not as_json and result.notices:
                print(file=sys.stderr)
            print(result.to_json() if as_json else result.summary(), flush=True)
            if out:
                report = printable(os.path.join(out, "report.html"))
                print(f"\nThe report is {report}", file=sys.stderr)
    except KeyboardInterrupt:
        advice = (
            f"Finished work is in {printable(out)}; the same command resumes."
            if out
            else "With --out DIR, a run can resume."
        )
        print(f"\nInterrupted. {advice}", file=sys.stderr, flush=True)
        os._exit(130)  # A compiled loop in another thread cannot be asked to stop.
    finally:
        invocation.reset(token)
    return result


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    """Turns bad input, a lack of memory and a full device into a message and status 2."""
    with command_line():
        try:
            yield
            sys.stdout.flush()
        except InputError as error:
            _fail(str(error))
        except MemoryError:
            _fail(
                "This run needs more memory than there is. Use fewer rows, columns, seeds or "
                "--jobs."
            )
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            _fail(f"Cannot write {error.filename or 'the output'}: {error.strerror}. Make room.")


def _fail(message: str) -> NoReturn:
    for stream, text in [(sys.stdout, ""), (sys.stderr, f"error: {printable(message)}\n")]:
        try:
            print(text, end="", file=stream, flush=True)
        except OSError:
            # Python would try again as it exits, and report that failure in its own words.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    raise SystemExit(2)


def _overruled(arguments: list[str]) -> list[str]:
    flags = [argument.partition("=")[0] for argument in arguments if argument.startswith("--")]
    return [
        f"{flag} is given more than once, and only the last counts. A list takes commas, as in a,b."
        for flag in flags
        if flags.count(flag) > 1 and flag != "--missing"
    ]


def _command(arguments: list[str]) -> str:
    kept, remaining = [], iter(arguments)
    for argument in remaining:
        flag, equals, _ = argument.partition("=")
        if flag not in _RUNNING:
            # A file's name may hold bytes that are no text, and that JSON cannot take.
            kept.append(argument.encode(errors="replace").decode())
        elif _RUNNING[flag] and not equals:
            next(remaining, None)
    return shlex.join(["retadapt", *kept])
