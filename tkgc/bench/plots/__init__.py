"""The figures of a report, each with the data that it shows."""
