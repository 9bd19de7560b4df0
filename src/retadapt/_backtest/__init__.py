"""`backtest`: how much history the next model should be trained on."""
