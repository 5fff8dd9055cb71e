"""Per-item metrics, correlations, the bootstrap, paired tests and sanity checks. All on arrays."""
