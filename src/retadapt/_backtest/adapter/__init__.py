"""The one boundary between a table and the user's model, the same in backtest and in service.

Importing it loads none of the models' libraries.
"""

from retadapt._backtest.adapter.adapter import Adapter
from retadapt._backtest.adapter.anatomy import columns_named_by, gives_probabilities
from retadapt._backtest.adapter.calls import ModelError
from retadapt._backtest.adapter.encoding import Known
from retadapt._backtest.adapter.fitted import Fitted
from retadapt._backtest.adapter.forms import accepts_gaps
from retadapt._backtest.adapter.labels import threshold_notices
from retadapt._backtest.adapter.objective import Objective, objective_of

__all__ = [
    "Adapter",
    "Fitted",
    "Known",
    "ModelError",
    "Objective",
    "accepts_gaps",
    "columns_named_by",
    "gives_probabilities",
    "objective_of",
    "threshold_notices",
]
