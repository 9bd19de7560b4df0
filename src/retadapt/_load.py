"""Opens a saved run."""

import os
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

import retadapt
from retadapt._errors import InputError
from retadapt._results.result import Result
from retadapt._runs.store import IDENTITY, RESULT, Store, current, read_json

_CLASSES = {
    "compare": "CompareResult",
    "backtest": "BacktestResult",
    "diagnose": "DiagnoseResult",
    "reproduce": "ReproduceResult",
}


# Which of the four results it gives is known only to the caller.
def load(folder: str | os.PathLike[str]) -> Any:
    """The result that `save` or `--out` wrote to this folder. No code in it is ever run.

    Parameters
    ----------
    folder : str or path
        The folder of a finished run, or its ``result.json``.

    Returns
    -------
    CompareResult, BacktestResult, DiagnoseResult or ReproduceResult
        The result of whichever command made the run.

    Examples
    --------
    >>> import tempfile
    >>> import retadapt as ra
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ra.diagnose("periodic").save(folder)
    ...     ra.load(folder).cycle
    4
    """
    path = _folder(folder)
    if not current(path, RESULT).is_file():
        if (path / IDENTITY).is_file():
            raise InputError(
                f"The run in {path} has not finished. Repeat its command to resume it."
            )
        raise InputError(f"There is no saved run in {path}. Name a folder that --out wrote.")
    data = read_json(current(path, RESULT))
    try:
        # Times differ from run to run, so they are not among the frames that a result lists.
        names = [*data["frames"], *["fit"] * current(path, "by_fit.parquet").exists()]
        frames = {
            name: pl.read_parquet(current(path, f"by_{name}.parquet").read_bytes())
            for name in names
        }
        result = getattr(retadapt, _CLASSES[data["kind"]])(data, frames)
        result.summary()
    except (
        OSError,
        LookupError,
        TypeError,
        msgspec.ValidationError,
        pl.exceptions.PolarsError,
    ) as error:
        raise InputError(
            f"The run in {path} is damaged ({error!r}). Repeat its command to write it again."
        ) from error
    return result


def redraw(folder: str) -> Result:
    """Writes a saved run's report again, and nothing else."""
    result: Result = load(folder)
    path = _folder(folder)
    Store(path, result._KIND, result._data["run"]["fixed"]).write(
        {"report.html": result._page().encode()}
    )
    return result


def _folder(given: str | os.PathLike[str]) -> Path:
    path = Path(given).expanduser()
    return path.parent if path.name == RESULT else path
