import itertools
import re
import shutil
import subprocess

import matplotlib.pyplot as plt
import pytest
from support import FIXTURES, rows_of, small_drift

import retadapt as ra
from retadapt._results.terms import key_to

DURATIONS = [3, 10, 30, 100, 300, 1000]
NAME = r"50% & $x_1$ \relax"


@pytest.fixture(scope="module")
def result():
    agents = ["jtl", "window:2", ra.Agent("window:2", name=NAME)]
    return ra.compare(small_drift(), agents=agents, durations=DURATIONS, seeds=12, jobs=1)


def body(table):
    rows = table.partition(r"\bottomrule")[0].removesuffix("\n").splitlines()[3:]
    return [row.removesuffix(r" \\").split(" & ") for row in rows if row != r"\midrule"]


def numbers(cell):
    return [float(n) for n in re.findall(r"-?\d+\.\d+", cell.replace("$-$", "-"))]


def test_the_table_holds_each_figure_with_its_interval_and_the_best_in_bold(result):
    rows = body(result.to_latex(agents=["itl", "warm", "jtl"]))
    runs = itertools.product(DURATIONS, ["itl", "warm", "jtl"])
    for (duration, agent), (_, name, *cells) in zip(runs, rows, strict=True):
        run = rows_of(result)[agent, duration]
        assert name == agent
        assert (r"\textbf" in cells[0]) == (result.best[duration] == agent)
        for key, cell in zip(["ale", "instability", "transient", "te"], cells, strict=True):
            margin = run[f"{key}_high"] - run[key]
            assert numbers(cell) == pytest.approx([run[key], margin][: 1 + bool(margin)], abs=6e-5)


def test_the_best_is_judged_among_the_agents_shown_and_marks_are_explained(result):
    table = result.to_latex(agents=["window:2", NAME, "jtl"], durations=1000)
    assert [(r"\textbf" in row[2], r"\dagger" in row[2]) for row in body(table)] == [
        (True, False),
        (False, True),
        (False, False),
    ]
    assert r"\dagger" in table.partition(r"\bottomrule")[2]
    assert r"\dagger" not in result.to_latex(agents="itl,jtl", durations=3)


def test_rough_figures_and_steps_at_the_edge_are_marked():
    slow = ra.compare(small_drift(), agents="jtl", step_size=[1e-6, 2e-6], durations=2, seeds=2)
    for mark in (r"\approx", r"\ddagger"):
        assert all(mark in part for part in slow.to_latex().split(r"\bottomrule"))


def test_tables_without_intervals_or_settling_claim_neither():
    single = ra.compare(small_drift(), durations=5, seeds=1, settle=False).to_latex()
    assert not re.search(r"\\pm|dagger|Instability", single)
    exact = ra.compare(small_drift(), learner="exact", durations=[5, 50])
    assert [len(row) for row in body(exact.to_latex(decomposition=False))] == [3] * 4


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_tables_compile_and_fit_the_page(result, tmp_path):
    tiny = small_drift(start_std=0, walk_std=1e-6, noise_std=1e-6)
    tables = [
        result.to_latex(),
        result.to_latex(decomposition=False),
        ra.compare(tiny, learner=ra.SGD(init_std=0), durations=9, seeds=2).to_latex(),
        ra.load(FIXTURES / "format-1" / "compare").to_latex(),
    ]
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\setlength\textwidth{6.75in}"
        r"\setlength\parindent{0pt}\begin{document}\small" + "\n".join(tables) + r"\end{document}"
    )
    assert "in units of 1e-" in " ".join(tables[2].split())
    command = ["pdflatex", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert r"Overfull \hbox" not in done.stdout


def test_a_figure_shows_only_what_is_chosen(result):
    ax, whole = result.plot(agents="window:2,itl", durations=[10, 100]), result.plot()
    assert [t.get_text().split()[0] for t in ax.get_legend().get_texts()] == ["window:2", "itl"]
    assert list(ax.get_xticks()) == [10, 100]
    line = ax.lines[0]
    assert line.get_ydata()[-1] == pytest.approx(rows_of(result)["window:2", 100]["ale"])
    assert line.get_color() == whole.get_legend().legend_handles[3].get_color()
    assert "window:2" in result.plot("decomposition", agents="window:2").figure.get_suptitle()
    plt.close("all")


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        ({"agents": "jlt"}, "Did you mean 'jtl'"),
        ({"durations": [10, 20]}, "20 was not run"),
        ({"agents": []}, "at least one"),
    ],
)
def test_choices_that_did_not_run_are_refused(result, choice, words):
    for show in (result.plot, result.to_latex):
        with pytest.raises(ra.InputError, match=words):
            show(**choice)


def test_four_figures_share_a_page_without_overlapping_or_shrinking_below_seven_points(result):
    figure, axes = plt.subplots(2, 2, figsize=(6.75, 4.6), layout="constrained")
    texts = []
    for kind, ax in zip(["ale", "decomposition", "curves", "best"], axes.flat, strict=True):
        result.plot(kind, ax)
    figure.canvas.draw()
    for ax in axes.flat:
        assert ax.bbox.height / figure.dpi > 1.3
        low, high = ax.get_xlim()
        texts += [t for t in ax.get_xticklabels() if low <= t.get_position()[0] <= high]
        texts += [*ax.texts, ax.xaxis.label, *(ax.get_legend().texts if ax.get_legend() else [])]
    boxes = [text.get_window_extent() for text in texts]
    assert min(text.get_fontsize() for text in texts) >= 7
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    plt.close(figure)


def test_abbreviations_are_spelt_out_once(result):
    summary = " ".join(result.summary().split())
    for meaning in ("joint task learning", "independent task learning", "average lifelong error"):
        assert summary.count(meaning) == 1
    assert summary.index("joint task learning") < summary.index("jtl (all history)")
    assert key_to("sales of ale under JTL") == "Here JTL means joint task learning."
