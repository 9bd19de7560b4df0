"""scikit-learn estimators that train on as much history as a backtest supports."""

from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, RegressorMixin
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from retadapt._agents.agent import Agent, as_agent, pick_baseline
from retadapt._arrays import Array
from retadapt._backtest import advice
from retadapt._backtest.agents import check_agent
from retadapt._backtest.deploy import deploy
from retadapt._backtest.history import WARM_UP, History, check_schedule, parse_delay
from retadapt._backtest.models import choice, inputs
from retadapt._backtest.rule import history_up_to
from retadapt._backtest.run import backtest
from retadapt._errors import InputError
from retadapt._tables.reading import is_pandas, to_polars
from retadapt._tables.table import Table

_TARGET, _WEIGHT = "(target)", "(weight)"
_ROWS_IN_A_PERIOD = 50
_PERIODS = 20


class _Adaptive(MetaEstimatorMixin, BaseEstimator):
    _TASK: ClassVar[str]

    def __init__(
        self,
        estimator: Any = None,
        *,
        time: Any = None,
        period: str | None = None,
        memory: Any = None,
        agents: Any = None,
        baseline: Any = None,
        metric: Any = None,
        clip: float | None = None,
        greater_is_better: bool | None = None,
        horizon: int = 1,
        delay: str | None = None,
        label_time: Any = None,
        refit_every: int = 1,
        score_last: int | None = None,
        features: Any = None,
        drop: Any = None,
        categorical: Any = None,
        calendar: Any = None,
        missing: Any = None,
        date_format: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.time = time
        self.period = period
        self.memory = memory
        self.agents = agents
        self.baseline = baseline
        self.metric = metric
        self.clip = clip
        self.greater_is_better = greater_is_better
        self.horizon = horizon
        self.delay = delay
        self.label_time = label_time
        self.refit_every = refit_every
        self.score_last = score_last
        self.features = features
        self.drop = drop
        self.categorical = categorical
        self.calendar = calendar
        self.missing = missing
        self.date_format = date_format
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Backtests unless `memory` is fixed, then fits on the history that the memory keeps."""
        learner = choice.resolve(self._learner(), self._TASK)
        schedule = check_schedule(self.horizon, self.refit_every, self.score_last)
        table = self._table(self._checked(X, reset=True), y, sample_weight)
        agent, self.backtest_ = as_agent("jtl" if self.memory is None else self.memory), None
        check_agent(agent)
        if self.memory is None and self._scored_periods(table) >= advice.FEWEST_PERIODS:
            self.backtest_ = self._backtest(table, learner, self.agents)
            agent = self._recommended()
        history = history_up_to(
            table._clock,
            table._dated,
            table._periods.span,
            table._weights,
            table._arrivals,
            parse_delay(self.delay),
        )
        self._predictor = deploy(learner, table, history, agent.memory, schedule, self.n_jobs or 1)
        self._layout = table._columns(
            () if isinstance(learner, str) else inputs.columns_named_by(learner)
        ).layout
        self.memory_ = agent.name
        self.estimator_ = getattr(self._predictor, "estimator", None)
        return self

    def _recommended(self) -> Agent:
        assert self.backtest_ is not None
        base = pick_baseline(self.baseline or "jtl", self.agents)
        name = self.backtest_.recommended
        return base if name == base.name else pick_baseline(name, self.agents)

    def _backtest(self, table: Table, learner: Any, agents: Any) -> Any:
        metric = self.metric
        if metric is None and self._TASK == "classification" and not _gives_probabilities(self):
            metric = "error_rate"
        options = {
            name: getattr(self, name)
            for name in (
                "baseline",
                "clip",
                "greater_is_better",
                "horizon",
                "delay",
                "refit_every",
                "score_last",
            )
        }
        return backtest(
            table,
            learner=learner,
            agents=agents,
            metric=metric,
            jobs=self.n_jobs or 1,
            progress=False,
            **options,
        )

    def _scored_periods(self, table: Table) -> int:
        if table.periods <= WARM_UP:
            return 0
        history = History(
            table._periods,
            table._clock,
            table._dated,
            table._weights,
            table._arrivals,
            parse_delay(self.delay),
        )
        return table.periods - history.first_scored(self.horizon, self.score_last)

    def _learner(self) -> Any:
        if self.estimator is not None:
            return self.estimator
        return Ridge() if self._TASK == "regression" else LogisticRegression()

    def _checked(self, X: Any, reset: bool) -> Any:
        if is_pandas(X) or isinstance(X, pl.DataFrame):
            return X if not reset else validate_data(self, X, skip_check_array=True)
        finite = "allow-nan" if self.__sklearn_tags__().input_tags.allow_nan else True
        return validate_data(self, X, reset=reset, ensure_all_finite=finite)

    def _table(self, X: Any, y: Any, sample_weight: Any) -> Table:
        if self.time is not None and self.period is None:
            raise InputError(
                "With time, give the period too, as in period='1w'. It is never guessed."
            )
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        check_consistent_length(X, y, sample_weight)
        added = {_TARGET: self._target(column_or_1d(y, warn=True))}
        if sample_weight is not None:
            added[_WEIGHT] = check_array(
                sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight"
            )
            if added[_WEIGHT].ndim != 1 or not added[_WEIGHT].any():
                raise InputError("sample_weight needs one weight for each row, and not all zero.")
        frame = to_polars(X).with_columns(pl.Series(name, values) for name, values in added.items())
        columns = {
            name: _named(getattr(self, name), frame)
            for name in ("time", "label_time", "features", "drop", "categorical")
        }
        table = Table(
            frame,
            target=_TARGET,
            weight=_WEIGHT if sample_weight is not None else None,
            task=self._TASK,
            period=self.period or f"{max(_ROWS_IN_A_PERIOD, frame.height // _PERIODS)}rows",
            calendar=self.calendar,
            missing=self.missing,
            date_format=self.date_format,
            **columns,
        )
        table._frame = X
        if self._TASK == "classification":
            self._class_columns = table._classes
            table._classes = self.classes_[table._classes]
        return table

    def _target(self, y: Array) -> Array:
        values: Array = check_array(y, ensure_2d=False, dtype=float, input_name="y")
        return values

    def _outputs(self, X: Any) -> Array:
        check_is_fitted(self)
        X = self._checked(X, reset=False)
        return self._predictor.predict(self._layout.read(X))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "memory_")

    def __sklearn_tags__(self) -> Any:
        tags, learner = super().__sklearn_tags__(), self._learner()
        tags.input_tags.allow_nan = (
            isinstance(learner, str) or inputs.is_pipeline(learner) or inputs.takes_gaps(learner)
        )
        return tags


def _named(columns: Any, frame: pl.DataFrame) -> Any:
    """Positions become names, for arrays and for the later steps of a pipeline."""
    if isinstance(columns, (list, tuple)):
        return [_named(column, frame) for column in columns]
    if isinstance(columns, (int, np.integer)):
        if not 0 <= columns < frame.width:
            raise InputError(f"There is no column number {columns}.")
        return frame.columns[columns]
    return columns


def _gives_probabilities(model: _Adaptive) -> bool:
    return isinstance(model._learner(), str) or hasattr(model._learner(), "predict_proba")


class AdaptiveRegressor(RegressorMixin, _Adaptive):
    """Trains `estimator` on as much history as a backtest supports.

    `estimator` is a scikit-learn regressor or pipeline (`Ridge()` by default), or the name of a
    built-in learner. `time` names the column of `X` that orders the rows, and needs `period`;
    without it, rows are cut in the order given. A `memory`, such as `"window:4"` or `"predictive"`,
    skips the search. The other arguments are those of `Table` and `backtest`.

    After `fit`, `memory_` names the memory, `backtest_` is the search's result if there was one,
    and `estimator_` is the fitted copy of a scikit-learn estimator, unless several are blended.
    """

    _TASK = "regression"

    def predict(self, X: Any) -> Array:
        """A value for each row."""
        return self._outputs(X)[:, 0]


class AdaptiveClassifier(ClassifierMixin, _Adaptive):
    """As `AdaptiveRegressor`, for classes. The default estimator is `LogisticRegression()`."""

    _TASK = "classification"

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row."""
        likeliest = self._shares(X).argmax(axis=1)
        labels: Array = self.classes_[likeliest]
        return labels

    @available_if(_gives_probabilities)
    def predict_proba(self, X: Any) -> Array:
        """A column for each of `classes_`. A class that the memory does not hold gets 0."""
        return self._shares(X)

    def _shares(self, X: Any) -> Array:
        shares = self._outputs(X)
        shares = np.hstack([1 - shares, shares]) if shares.shape[1] == 1 else shares
        aligned = np.zeros((len(shares), len(self.classes_)))
        aligned[:, self._class_columns] = shares
        return aligned

    def _target(self, y: Array) -> Array:
        if y.dtype.kind == "f":
            check_array(y, ensure_2d=False, input_name="y")
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        return codes
