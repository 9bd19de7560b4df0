"""The `backtest` command."""

from typing import Annotated, Any

import typer

import retadapt as ra
from retadapt._cli import shell
from retadapt._cli.options import Jobs, Json, Out, Scheduler, option, reads_a_table

Agents = Annotated[
    str | None, option("Such as jtl,window:4,decay:2. See 'retadapt list'.", "A,B,…")
]


@reads_a_table
def backtest(
    source: Annotated[
        str,
        typer.Argument(
            metavar="TABLE", help="A file, folder or pattern; - for standard input; or flights."
        ),
    ],
    table: dict[str, Any],
    agents: Agents = None,
    baseline: Annotated[
        str | None, option("Your current policy; jtl (all history) by default.", "AGENT")
    ] = None,
    learner: Annotated[
        str | None, option("ridge, logistic, boosting, forest, or module:factory.", "NAME")
    ] = None,
    metric: Annotated[
        str | None,
        option(
            "mse, mae, wape, log_loss, brier, error_rate, roc_auc, average_precision, or "
            "module:function.",
            "NAME",
        ),
    ] = None,
    greater_is_better: Annotated[
        bool | None,
        typer.Option(
            "--greater-is-better/--lower-is-better",
            help="For a metric of your own; found if absent.",
            show_default=False,
        ),
    ] = None,
    clip: Annotated[
        float | None, option("The least probability that log loss counts; 0.001 by default.", "P")
    ] = None,
    horizon: Annotated[int, option("Predict this many periods ahead; 1 by default.", "N")] = 1,
    delay: Annotated[
        str | None, option("Labels arrive this long after their rows, such as 30d.", "SPAN")
    ] = None,
    label_time: Annotated[
        str | None, option("The column that says when each label arrived.", "COL")
    ] = None,
    weight: Annotated[str | None, option("The column of row weights.", "COL")] = None,
    group: Annotated[str | None, option("A column to break the results down by.", "COL")] = None,
    refit_every: Annotated[int, option("Refit only every N periods.", "N")] = 1,
    score_last: Annotated[int | None, option("Score only the last N periods.", "N")] = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """How much history should the next model be trained on?"""

    def call() -> Any:
        from retadapt._studies.study import open_table

        return ra.backtest(
            open_table(
                source, {**table, "weight": weight, "group": group, "label_time": label_time}
            ),
            agents=agents,
            baseline=baseline,
            learner=learner,
            metric=metric,
            greater_is_better=greater_is_better,
            clip=clip,
            horizon=horizon,
            delay=delay,
            refit_every=refit_every,
            score_last=score_last,
            jobs=jobs,
            scheduler=scheduler,
            out=out,
        )

    shell.run(call, as_json, out)
