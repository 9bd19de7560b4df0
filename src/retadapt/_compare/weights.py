"""The files that hold each lifetime's final weights."""

import os
import shutil
from pathlib import Path
from urllib.parse import quote


def kept_name(key: str, seed: int) -> str:
    """Beside the cell that made them, within the run's folder."""
    return f"cells/{key}/{seed}.safetensors"


def publish(folder: Path, key: str, agent: str, duration: int, seed: int) -> None:
    """Gives the file a name that people can find, as a second link where the disk allows one."""
    stem = quote(agent.replace(":", "-"), safe="+")
    path = folder / "weights" / f"{stem}_{duration}_{seed}.safetensors"
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)
    try:
        os.link(folder / kept_name(key, seed), path)
    except OSError:
        shutil.copyfile(folder / kept_name(key, seed), path)
