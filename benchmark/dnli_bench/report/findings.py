"""Summing up a task's result in a few sentences, each of which its tables bear out."""

from collections.abc import Mapping

from dnli_bench.metrics.catalogue import METRICS
from dnli_bench.slices import FEWEST_ITEMS
from dnli_bench.tables.figures import HUMAN, PAPER, Figure, Figures, TaskFigures
from dnli_bench.text import counted, listed, quoted

_MOST_NAMED = 3


def _column(figures: Figures, metric: str) -> dict[str, Figure]:
    """Return each system's figure on one metric, leaving out those that are undefined."""
    return {name: row[metric] for name, row in figures.items() if row[metric].value is not None}


def _ranking_sentence(column: Mapping[str, Figure], metric: str, items: int) -> str:
    """Return the sentence that says who leads. `column` has only systems that can be marked as the best."""
    title, better = METRICS[metric].title, METRICS[metric].better
    best = [name for name, figure in column.items() if figure.best] or list(column)
    score = f"{title} {column[best[0]].value:.4f} ({better} is better)"
    level = [name for name, figure in column.items() if figure.level_with_best and not figure.best]
    behind = [name for name in column if name not in best + level]
    if len(column) == 1:
        sentence = f"{best[0]} has {score}."
    elif len(best) > 1:
        sentence = f"{listed(best)} tie with {score}."
    elif level:
        sentence = f"{best[0]} leads with {score}, but is not clearly ahead of {listed(level)}."
    else:
        sentence = f"{best[0]} is best, with {score}, clearly ahead of {listed(behind)}."
    if items < FEWEST_ITEMS:
        sentence += f" This rests on only {counted(items, 'item')}."
    return sentence


def _reference_sentences(figures: TaskFigures, metric: str) -> list[str]:
    """Return a sentence with the figures of the paper and of people, if the task has any."""
    scale = [
        f"{who} {figures.references[key][metric]:.4f}"
        for key, who in ((PAPER, f"the best of {PAPER} has"), (HUMAN, "people have"))
        if metric in figures.references.get(key, {})
    ]
    return [f"For scale, {listed(scale)}."] if scale else []


def _slice_sentences(figures: TaskFigures, metric: str, leader: str) -> list[str]:
    """Return sentences on where the leader does worst, and on where another system is ahead of it."""
    columns = {part.name: _column(part.systems, metric) for part in figures.slices if not part.too_small}
    values = {name: column[leader].value or 0.0 for name, column in columns.items() if leader in column}
    sentences = []
    if len(values) > 1:
        worst = max(values, key=lambda name: METRICS[metric].sort_key(values[name]))
        among = "Of the slices" if len(values) == len(figures.slices) else "Of the slices that can be judged"
        sentences.append(f"{among}, {leader} has its worst figure on {quoted(worst)}: {values[worst]:.4f}.")
    upsets = []
    for name in values:
        ahead = [system for system, figure in columns[name].items() if figure.best]
        if ahead and leader not in ahead:
            how = "ahead of it, though not clearly" if columns[name][leader].level_with_best else "clearly ahead of it"
            upsets.append(f"On {quoted(name)}, {ahead[0]} is {how}.")
    if len(upsets) > _MOST_NAMED:
        upsets = [f"On {len(upsets)} slices, another system has a better figure."]
    if small := sum(part.too_small for part in figures.slices):
        upsets.append(f"Too small to judge: {small:,} of {counted(len(figures.slices), 'slice')}.")
    return sentences + upsets


def finding(figures: TaskFigures, unranked: list[str]) -> str:
    """Return a paragraph that sums up a task on its first metric.

    The systems in `unranked` may have been fitted on the scored votes, so none of them is called the best.
    """
    metric = figures.metrics[0]
    title, column = METRICS[metric].title, _column(figures.systems, metric)
    ranked = {name: figure for name, figure in column.items() if name not in unranked}
    sentences = [_ranking_sentence(ranked, metric, len(figures.items))] if ranked else []
    for name in figures.systems:
        if name not in column:
            sentences.append(f"{title} is undefined for {name}, as its predictions or the gold never vary.")
        elif name not in ranked:
            sentences.append(f"{name} has {title} {column[name].value:.4f}, but may have been fitted on these votes.")
    sentences += _reference_sentences(figures, metric)
    if ranked:
        leader = next((name for name, figure in ranked.items() if figure.best), next(iter(ranked)))
        sentences += _slice_sentences(figures, metric, leader)
    return " ".join(sentences)
