"""The metrics, the bootstrap, the paired tests and the checks for misleading scores, all of which work on arrays."""
