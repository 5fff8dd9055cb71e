"""Checkpoint to logits: label order, batching, fast kernels and the cache."""
