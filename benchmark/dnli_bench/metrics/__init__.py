"""Maths on arrays: the metrics, the bootstrap and paired tests, agreement, and vote noise."""
