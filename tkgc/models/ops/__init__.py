"""The fact index, segment operations, and device-specific kernels."""
