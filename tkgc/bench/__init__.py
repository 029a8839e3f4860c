"""Many runs at once: suites, the runner, results, reports and tuning."""
