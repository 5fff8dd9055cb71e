"""The audit of writers, after Geva, Goldberg and Berant (2019), and its remedy."""
