"""The embedding baselines, one module each."""
