"""Answering queries with a trained model."""
