"""Carrying out `dnli-bench baseline`: which models, which dev votes, and the record of the run."""
