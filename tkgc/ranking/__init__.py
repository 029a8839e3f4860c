"""Filtered ranks: interval protocols, the filter index, the batched engine and metrics."""
