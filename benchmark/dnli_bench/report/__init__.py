"""Plots of where a system goes wrong, and the one-file HTML report."""
