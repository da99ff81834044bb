"""Step closures: calls that wait for the end of a step, and may run on a background thread."""
