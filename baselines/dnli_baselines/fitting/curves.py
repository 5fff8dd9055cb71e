"""Moved to `dnli_bench.cli.baseline`."""

from dnli_bench.cli.baseline import Point, curve_points, draw_curves, growing_ensembles, lines_of

__all__ = ["Point", "curve_points", "draw_curves", "growing_ensembles", "lines_of"]
