"""The models that `backtest` fits."""
