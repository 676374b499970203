"""Questions asked on demand: compare, explain, backtest, naive2."""
