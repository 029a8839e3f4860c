"""LTGQ and its modules."""
