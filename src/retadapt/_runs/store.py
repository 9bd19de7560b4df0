"""A run's folder: who may write to it, and how, so that nothing is lost."""

import io
import json
import os
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from retadapt._arrays import Array
from retadapt._errors import InputError, UnstableStepError, listing
from retadapt._version import __version__

FORMAT = 1
RESULT, IDENTITY = "result.json", "run.json"
_LOCK, _PARTIAL, _DIVERGED = ".lock", ".partial", ".diverged"
_CLUTTER = {_LOCK, _DIVERGED, ".DS_Store", "Thumbs.db", "lost+found"}


class Store:
    """Cells and results of one run. With no folder, it keeps nothing.

    `fixed` is what makes a run this run. Its `extent` (agents, durations, seeds) may grow.
    """

    def __init__(self, folder: Path | None, kind: str, fixed: Mapping[str, Any]) -> None:
        self.folder = folder
        self._identity = {"format": FORMAT, "kind": kind, "version": __version__}
        self._identity["fixed"] = json.loads(json.dumps(fixed))

    def finished_extent(self) -> dict[str, Any]:
        if self.folder is None or not (self.folder / RESULT).exists():
            return {}
        return dict(read_json(self.folder / RESULT)["run"]["extent"])

    def check_extent(self, extent: Mapping[str, Any]) -> None:
        """Refuses to replace a finished result by one that lacks or alters a part of it."""
        for what, before in self.finished_extent().items():
            now = extent[what]
            if isinstance(before, int):
                if now < before:
                    raise self._refusal(f"a run with more {what} ({before})")
            elif lacking := [name for name in before if name not in now]:
                raise self._refusal(
                    f"a run with {what} that this one lacks ({listing(lacking, 4)})"
                )
            elif changed := [name for name in before if now[name] != before[name]]:
                raise self._refusal(
                    f"another run: among its {what}, {listing(changed)} has changed"
                )

    def read_cells(self, key: str) -> Iterator[dict[str, Array]]:
        """Every finished cell of that key. A damaged one is passed over, and so is run again."""
        for path in sorted((self.folder / "cells" / key).glob("*.npz")) if self.folder else ():
            try:
                with np.load(path, allow_pickle=False) as arrays:
                    cell = dict(arrays)
            except (OSError, ValueError, EOFError, zipfile.BadZipFile):
                continue
            yield cell

    def write_cell(self, key: str, name: str, arrays: Mapping[str, Any]) -> None:
        if self.folder:
            content = io.BytesIO()
            np.savez(content, allow_pickle=False, **arrays)
            self.write({f"cells/{key}/{name}.npz": content.getvalue()})

    def write(self, files: Mapping[str, bytes]) -> None:
        """Writes all files in full before any takes its name, which they do in the given order."""
        if self.folder is None:
            return
        if not (self.folder / IDENTITY).exists():
            files = {IDENTITY: json.dumps(self._identity, indent=1).encode(), **files}
        drafts = {name: self.folder / f".{index}{_PARTIAL}" for index, name in enumerate(files)}
        try:
            for name, content in files.items():
                with open(drafts[name], "wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
            for name, draft in drafts.items():
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                os.replace(draft, self.folder / name)
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.folder}: {error.strerror}. Finished work is kept there; "
                "once that is put right, the same command resumes."
            ) from error
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)

    def _check_owner(self) -> bool:
        """Whether the folder holds only what another run left as it diverged, which may go.

        Raises if the folder belongs to anything else.
        """
        assert self.folder is not None
        if not (self.folder / IDENTITY).exists():
            names = sorted(path.name for path in self.folder.iterdir())
            if others := [n for n in names if n not in _CLUTTER and not n.endswith(_PARTIAL)]:
                raise self._refusal(f"other files ({listing(others, 3)})")
            return False
        stored = read_json(self.folder / IDENTITY)
        if stored["kind"] != self._identity["kind"]:
            raise self._refusal(f"a run of {stored['kind']}")
        if stored.get("version") != __version__:
            raise self._refusal(
                f"a run by retadapt {stored.get('version')}, and this is {__version__}"
            )
        differences = list(_differences(stored.get("fixed"), self._identity["fixed"], ""))
        if differences and not (self.folder / _DIVERGED).exists():
            raise self._refusal("another run: " + "; ".join(differences[:4]))
        return bool(differences)

    def _refusal(self, holds: str) -> InputError:
        return InputError(
            f"{self.folder} holds {holds}. Nothing was changed. Choose another folder for --out."
        )


def _differences(there: Any, here: Any, name: str) -> Iterator[str]:
    if isinstance(there, dict) and isinstance(here, dict):
        found = [
            difference
            for key in dict.fromkeys([*there, *here])
            if key != "digest"
            for difference in _differences(there.get(key), here.get(key), f"{name} {key}".strip())
        ]
        yield from found
        if not found and there.get("digest") != here.get("digest"):
            yield f"the content of the {name} has changed"
    elif there != here:
        short = len(f"{there}{here}") < 80
        yield f"{name} is {there!r} there and {here!r} here" if short else f"{name} differs"


@contextmanager
def open_store(
    out: str | os.PathLike[str] | None, kind: str, fixed: Mapping[str, Any]
) -> Iterator[Store]:
    store = Store(None if out is None else Path(out).expanduser(), kind, fixed)
    if store.folder is None:
        yield store
        return
    lock = FileLock(store.folder / _LOCK)
    try:
        store.folder.mkdir(parents=True, exist_ok=True)
        store._check_owner()
        lock.acquire(blocking=False)
    except Timeout:
        raise store._refusal("a run in progress") from None
    except OSError as error:
        raise InputError(
            f"Cannot use {store.folder} as a folder for results: {error.strerror}."
        ) from error
    try:
        if store._check_owner():
            shutil.rmtree(store.folder / "cells", ignore_errors=True)
            (store.folder / IDENTITY).unlink()
        (store.folder / _DIVERGED).unlink(missing_ok=True)
        yield store
    except UnstableStepError:
        # This run can never finish, and must not keep the corrected one out.
        if (store.folder / IDENTITY).exists() and not (store.folder / RESULT).exists():
            (store.folder / _DIVERGED).touch()
        raise
    finally:
        lock.release()


def read_json(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        newer = content["format"] > FORMAT
        if not newer and "kind" not in content:
            raise KeyError("kind")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or is not from retadapt ({error!r}).") from error
    if newer:
        raise InputError(
            f"{path} has format {content['format']}, and this version of retadapt reads up to "
            f"{FORMAT}. Upgrade retadapt to open it."
        )
    return content
