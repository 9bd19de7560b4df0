import json

import matplotlib.pyplot as plt
import polars as pl
import pytest
from support import drifting_frame, small_drift, weekly

import retadapt as ra

AWKWARD = "<script>alert(1)</script> $x_1$ [red] =1+1"


def compared():
    table = weekly(drifting_frame().rename({"y": AWKWARD}), target=AWKWARD)
    return ra.compare(
        table,
        agents=["jtl", ra.Agent("window:2", name="_" + AWKWARD)],
        durations=[3, 300, 3000],
        seeds=3,
    )


def backtested():
    frame = (
        drifting_frame()
        .with_columns(shop=pl.col("shop").replace("west", AWKWARD))
        .rename({"y": AWKWARD})
    )
    return ra.backtest(
        weekly(frame, target=AWKWARD, group="shop"),
        agents=["decay:2", ra.Agent("window:2", name=AWKWARD)],
        refit_every="1,2",
    )


def diagnosed():
    frame = drifting_frame(weeks=20, walk=0.6).rename({"y": AWKWARD, "b": "_" + AWKWARD})
    return ra.diagnose(weekly(frame.drop("a", "c", "shop"), target=AWKWARD))


@pytest.fixture(scope="module", params=[compared, backtested, diagnosed])
def result(request):
    return request.param()


def test_results_are_frozen(result):
    with pytest.raises(AttributeError):
        result.anything = 1
    result.to_dict()["settings"].clear()
    assert result.to_dict()["settings"]


def test_a_saved_result_opens_whole(result, tmp_path):
    result.save(tmp_path)
    loaded = ra.load(tmp_path)
    assert (
        loaded.to_dict() == result.to_dict() == json.loads((tmp_path / "result.json").read_text())
    )
    assert all(loaded.to_frame(by).equals(result.to_frame(by)) for by in result.to_dict()["frames"])
    assert loaded._page() == (tmp_path / "report.html").read_text()


def test_every_figure_draws_on_the_users_axes(result):
    for kind in result._pictures():
        figure, ax = plt.subplots()
        assert result.plot(kind, ax=ax).has_data()
        figure.canvas.draw()
        plt.close(figure)
    with pytest.raises(ra.InputError, match="Unknown figure"):
        result.plot("pie")


def test_text_stays_text_in_terminals_and_notebooks(result):
    assert AWKWARD in result.summary()
    assert "<script>" not in result._repr_html_()
    assert r"\textless{}script\textgreater{}" in result.to_latex()
    assert r"\$x\_1\$" in result.to_latex()


@pytest.mark.slow
def test_the_report_in_chromium(result, browser, tmp_path):
    result.save(tmp_path)
    page = browser.new_page(viewport={"width": 360, "height": 740})
    events = []
    page.on("request", lambda request: events.append(request.url))
    page.on("dialog", lambda dialog: events.append(dialog.message))
    page.goto((tmp_path / "report.html").as_uri())
    assert events == [(tmp_path / "report.html").as_uri()]
    assert page.locator("script").count() == 0
    assert AWKWARD in page.inner_text("header")
    assert any(
        AWKWARD.lower() in text.lower() for text in page.locator("svg text").all_text_contents()
    )
    assert page.locator("figure svg").count() == page.locator("figcaption").count() >= 3
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.pdf().startswith(b"%PDF")
    page.close()


def test_control_characters_never_reach_the_terminal():
    result = ra.compare(
        small_drift(), agents=[ra.Agent("jtl", name="\x1b[31mred")], durations=2, seeds=2
    )
    assert "\x1b" not in result.summary()
