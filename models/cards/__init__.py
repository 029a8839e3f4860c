"""One card a model: citation, fidelity, presets and published figures."""
