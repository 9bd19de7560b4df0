"""The `predictive` agent of `backtest`: many memories, blended by their past errors."""
