"""The forecasting baselines."""
