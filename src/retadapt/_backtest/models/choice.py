"""From a name or an estimator to a model that suits the table."""

from typing import Any

from retadapt._backtest.history import History
from retadapt._backtest.models.logistic import Logistic
from retadapt._backtest.models.model import Model
from retadapt._backtest.models.ridge import Ridge
from retadapt._errors import InputError, one_of
from retadapt._studies.catalogue import MODELS
from retadapt._tables.table import Table
from retadapt._user_code import call_factory, describe

LINEAR = {"ridge": "regression", "logistic": "classification"}
_ENDINGS = {"regression": "Regressor", "classification": "Classifier"}


def resolve(learner: Any, task: str) -> Any:
    """A built-in's name, or the user's estimator."""
    if learner is None:
        return "ridge" if task == "regression" else "logistic"
    if isinstance(learner, str):
        learner = call_factory(learner) if ":" in learner else one_of("learner", learner, MODELS)
    if isinstance(learner, str):
        suits = LINEAR.get(learner, task)
    elif isinstance(learner, type) or not (hasattr(learner, "fit") and hasattr(learner, "predict")):
        raise InputError(
            f"{describe(learner)} is not an estimator. Give an object with fit and predict, such "
            "as Ridge()."
        )
    else:
        kind = (
            learner.__sklearn_tags__().estimator_type
            if hasattr(learner, "__sklearn_tags__")
            else None
        )
        suits = {"regressor": "regression", "classifier": "classification"}.get(str(kind), task)
    if suits != task:
        raise InputError(
            f"{describe(learner)} is for {suits}, but the task is {task}. Choose another learner, "
            f"or say --task {suits}; in Python, use Adaptive{_ENDINGS[suits]}."
        )
    return learner


def is_linear(learner: Any) -> bool:
    return isinstance(learner, str) and learner in LINEAR


def bind(
    learner: Any, table: Table, history: History, first_fit: int, deployed: bool = False
) -> Model:
    if is_linear(learner):
        return (Ridge if learner == "ridge" else Logistic)(table, history, deployed)
    from retadapt._backtest.models.estimator import EstimatorModel

    built_in = isinstance(learner, str)
    return EstimatorModel(
        _trees(learner, table.task) if built_in else learner, table, history, first_fit, built_in
    )


def _trees(name: str, task: str) -> Any:
    from sklearn import ensemble

    ending = _ENDINGS[task]
    if name == "boosting":
        # Early stopping would hold out random rows, and only once a memory passes 10,000.
        return getattr(ensemble, f"HistGradientBoosting{ending}")(early_stopping=False)
    return getattr(ensemble, f"RandomForest{ending}")(min_samples_leaf=5)
