import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ["MPLBACKEND"] = "agg"

# Tests that install, start processes or train networks. Others carry the marker themselves.
SLOW = (
    "tests/control/",
    "tests/networks/",
    "tests/reproduce/",
    "tests/adapter/test_conformance.py",
    "tests/diagnose/test_features.py",
    "tests/project/test_install.py",
    "tests/runs/test_cluster.py",
    "tests/runs/test_resuming.py",
    "tests/runs/test_workers.py",
    "tests/studies/test_experiments.py",
)


def pytest_itemcollected(item):
    if item.nodeid.startswith(SLOW):
        item.add_marker(pytest.mark.slow)


def _forbid_skip(report):
    if report.skipped and os.environ.get("RETADAPT_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"No skip is allowed here: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))


@pytest.fixture(scope="session")
def browser():
    chromium = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if chromium is None:
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)
