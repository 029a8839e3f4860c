"""The run directory, and what users do with one: train, resume, evaluate, predict and export."""
