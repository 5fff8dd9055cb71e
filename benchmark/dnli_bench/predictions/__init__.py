"""Predictions: the schema, reading, alignment to a task, and writing."""
