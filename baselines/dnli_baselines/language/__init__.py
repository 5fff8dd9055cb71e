"""Asking a language model: prompts, reading its answers, and the two back ends."""
