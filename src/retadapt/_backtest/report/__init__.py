"""A backtest's result in words, tables and figures, for whoever pays for the model."""
