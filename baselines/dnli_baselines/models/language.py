"""Moved to llm/answers.py."""

from dnli_baselines.llm.answers import Prompted as Prompted
