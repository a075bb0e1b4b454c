"""What follows from fits: predictions, forecasts, parts, checks and backtests."""
