"""Settings as TOML."""
