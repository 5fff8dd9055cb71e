"""Asking a language model: prompts, the reading of its answers, and the back ends for a checkpoint and a server."""
