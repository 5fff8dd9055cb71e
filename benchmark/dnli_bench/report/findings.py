"""A task's result in a sentence or two."""

from dnli_bench.metrics.catalogue import METRICS
from dnli_bench.tables.figures import HUMAN, PAPER, TaskFigures


def _joined(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def finding(figures: TaskFigures) -> str:
    """On the task's first metric."""
    metric = figures.metrics[0]
    column = {name: row[metric] for name, row in figures.systems.items()}
    values = {name: figure.value for name, figure in column.items() if figure.value is not None}
    if not values:
        return f"{METRICS[metric].title} is undefined, as the predictions or the gold never vary."
    is_lower = METRICS[metric].lower_is_better
    best = (min if is_lower else max)(values, key=values.__getitem__)
    score = f"{METRICS[metric].title} {values[best]:.4f} ({'lower' if is_lower else 'higher'} is better)"
    level = [name for name in values if name != best and column[name].level_with_best]
    if len(values) == 1:
        sentence = f"{best} has {score}."
    elif level:
        sentence = f"{best} leads with {score}, but is not clearly ahead of {_joined(level)}."
    else:
        others = [name for name in values if name != best]
        sentence = f"{best} is best, with {score}, clearly ahead of {others[0] if len(others) == 1 else 'the others'}."
    scale = [
        f"{who} {figures.references[key][metric]:.4f}"
        for key, who in ((PAPER, f"the best of {PAPER} has"), (HUMAN, "people have"))
        if metric in figures.references.get(key, {})
    ]
    return sentence + f" For scale, {' and '.join(scale)}." * bool(scale)
