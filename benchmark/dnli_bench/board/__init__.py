"""Entries to ranks, and ranks to Markdown, JSON and HTML."""
