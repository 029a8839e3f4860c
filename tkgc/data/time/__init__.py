"""Timestamps, parsing them, and mapping them to steps."""
