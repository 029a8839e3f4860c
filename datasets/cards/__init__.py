"""One card a benchmark: source, hashes, counts and credit."""
