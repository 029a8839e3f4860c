"""Scripts that measure the library."""
