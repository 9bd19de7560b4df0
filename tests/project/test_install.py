"""The packages, installed into empty environments outside the checkout."""

import ctypes
import json
import os
import subprocess
import sys
import tarfile
import venv
import zipfile

import pytest
from support import ROOT

NEEDED = [
    str(file.relative_to(ROOT / "src"))
    for file in (ROOT / "src/retadapt").rglob("*")
    if file.is_file() and "__pycache__" not in file.parts
]
_DROP_CAPABILITY, _OVERRIDE_PERMISSIONS = 24, 1


def call(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def succeed(*command, **options):
    done = call(*command, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def obey_permissions():
    """Root may write anywhere, unless it gives that up."""
    if os.geteuid() == 0:
        ctypes.CDLL(None).prctl(_DROP_CAPABILITY, _OVERRIDE_PERMISSIONS, 0, 0, 0)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The wheel is built from the source package."""
    folder = tmp_path_factory.mktemp("dist")
    succeed(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl")), next(folder.glob("*.tar.gz"))


def test_both_packages_hold_every_module_data_file_and_template(built):
    assert {"retadapt/py.typed", "retadapt/_data/flights.csv.gz"} <= set(NEEDED)
    with zipfile.ZipFile(built[0]) as wheel, tarfile.open(built[1]) as source:
        assert set(NEEDED) <= set(wheel.namelist())
        held = {name.partition("/")[2] for name in source.getnames()}
    assert {f"src/{name}" for name in NEEDED} | {"LICENSE", "README.md"} <= held
    assert not [
        name for name in held if name.startswith((".venv", "runs/")) or name.endswith(".nbi")
    ]


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_runs_from_a_read_only_folder(built, origin, tmp_path):
    wanted = built[0]
    if origin == "git":
        succeed("tar", "--extract", "--file", built[1], "--directory", tmp_path)
        clone = next(tmp_path.glob("retadapt-*"))
        identity = [
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
            "-c",
            "commit.gpgsign=false",
        ]
        for step in (["init"], ["add", "."], ["commit", "--message", "Everything"]):
            succeed("git", *identity, *step, cwd=clone)
        wanted = f"git+{clone.as_uri()}"
    home = tmp_path / "environment"
    venv.create(home, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python"]
    succeed(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", wanted)
    package = next(home.glob("lib/*/site-packages/retadapt"))
    succeed("chmod", "-R", "a-w", package)
    before = set(package.rglob("*"))
    # With the wheel, there is no cache folder to fall back on either.
    cache = package if origin == "wheel" else tmp_path / "cache"
    clean = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "NUMBA"))}
    options = {
        "cwd": tmp_path,
        "preexec_fn": obey_permissions,
        "env": clean | {"XDG_CACHE_HOME": str(cache)},
    }
    retadapt = home / "bin/retadapt"
    try:
        assert call("touch", package / "new", **options).returncode
        assert "warm" in succeed(
            retadapt, "compare", "flights", "--seeds", 4, "--out", "run", **options
        )
        assert (tmp_path / "run/report.html").exists()
        assert (
            json.loads(succeed(retadapt, "backtest", "flights", "--json", **options))["recommended"]
            == "decay:2"
        )
        assert set(package.rglob("*")) == before
        if origin == "git":
            for extra, arguments in [
                ("torch", "rotated"),
                ("rl", "pendulum"),
                ("dask", "flights --scheduler 127.0.0.1:1"),
            ]:
                done = call(retadapt, "compare", *arguments.split(), **options)
                assert done.returncode == 2
                assert f'pip install "retadapt[{extra}]"' in done.stderr
            claims = json.loads(succeed(retadapt, "reproduce", "networks", "--json", **options))[
                "claims"
            ]
            assert claims[0]["verdict"] == "skipped"
    finally:
        succeed("chmod", "-R", "u+w", package)
