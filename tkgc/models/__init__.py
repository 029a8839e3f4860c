"""The scorer interface, the algebra that models share, and one file a model."""
