"""The engine, which runs a classifier's checkpoint on texts: loading, batching, fast paths and dropout."""
