"""Named systems with several runs each, to a table for a paper."""
