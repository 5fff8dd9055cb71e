"""Scores of predictions against a task, comparisons between systems, and slices of the items."""
