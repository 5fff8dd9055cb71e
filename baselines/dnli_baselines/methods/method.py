"""Moved to `dnli_baselines.methods`."""

from dnli_baselines.methods import Method as Method
