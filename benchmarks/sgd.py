"""The `sgd` learner against scikit-learn and River, and the demo."""

import tempfile
from collections.abc import Iterator

from river.linear_model import LinearRegression
from sklearn.linear_model import SGDRegressor

import retadapt as ra
from benchmarks.measure import Finding, command, seconds
from benchmarks.tables import drifting_table


def measure() -> Iterator[Finding]:
    periods, duration, seeds, epochs = 20, 50_000, 4, 200
    frame = drifting_table(periods, 1000, 40)
    table = ra.Table(frame, target="y", period="1000rows")
    x, y = frame.drop("y").to_numpy(order="c"), frame["y"].to_numpy()
    examples = list(zip(frame.drop("y").iter_rows(named=True), y.tolist(), strict=True))

    def ours(jobs: int) -> ra.CompareResult:
        return ra.compare(
            table, agents="jtl", durations=duration, seeds=seeds, settle=False, jobs=jobs
        )

    def scikit_learn() -> None:
        SGDRegressor(max_iter=epochs, tol=None, learning_rate="constant", eta0=0.001).fit(x, y)

    def river() -> None:
        model = LinearRegression()
        for features, target in examples:
            model.learn_one(features, target)

    one, two, peer, online = seconds(lambda: ours(1), lambda: ours(2), scikit_learn, river)
    rate = 3 * periods * duration * seeds * 8 / one  # itl and warm run beside jtl.
    for name, other, target in [
        ("SGDRegressor", epochs * len(y) / peer, 3),
        ("River", len(y) / online, 100),
    ]:
        detail = f"{rate / 1e6:.1f} against {other / 1e6:.2f} million rows/s"
        yield Finding(f"sgd against {name}", detail, rate / other, at_least=target)
    if ours(1).to_json() != ours(2).to_json():
        raise AssertionError("One core and two gave different results.")
    yield Finding("sgd on two cores against one", "identical results", one / two, at_least=1.7)

    with tempfile.TemporaryDirectory() as folder:
        yield Finding(
            "demo",
            "with its report",
            command(["compare", "flights", "--out", folder])[0],
            "s",
            at_most=20,
        )
    yield Finding("--help", "", min(command(["--help"])[0] for _ in range(3)), "s", at_most=0.5)
    short, long = (
        command(["compare", "flights", "--durations", n, "--seeds", 2, "--no-settle"])[1]
        for n in (1000, 100_000)
    )
    yield Finding(
        "memory at 100 times the duration",
        f"{long:.2f} against {short:.2f} GB",
        long / short,
        at_most=1.05,
    )
