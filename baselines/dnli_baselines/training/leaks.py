"""Keeping test items out of training and of checkpoint selection."""

import re
from collections.abc import Sequence
from dataclasses import replace

from dnli_baselines.training.corpus import Corpus
from dnli_bench.errors import InputError
from dnli_bench.progress import note
from dnli_bench.tasks.inputs import ABDUCTIVE
from dnli_bench.tasks.task import Task
from dnli_bench.text import counted

_NOT_LETTERS = re.compile(r"[\W_]+")
_CHANCE_OVERLAP = 0.001


def _key(texts: tuple[str, ...]) -> tuple[str, ...]:
    """Case, spacing and punctuation hide no copy. For αNLI, the same two observations are the same story."""
    return tuple(_NOT_LETTERS.sub("", text.casefold()) for text in texts[:2])


def guard(corpus: Corpus, tasks: Sequence[Task], allow: bool) -> Corpus:
    """Refuse a corpus that holds test items or, if that is allowed, record it in its facts."""
    tested = {task.name: set(map(_key, task.test.texts)) for task in tasks}
    anywhere = set().union(*tested.values())
    keys = list(map(_key, corpus.inputs.texts))
    leaked = [row for row, key in enumerate(keys) if key in anywhere]
    if not leaked:
        return corpus
    counts = {name: sum(keys[row] in items for row in leaked) for name, items in tested.items()}
    where = ", ".join(f"{count:,} in {name}" for name, count in counts.items() if count)
    found = (
        f"{corpus.name}:{corpus.lines[leaked[0]]}: "
        f"the first of {counted(len(leaked), 'row')} in a test split ({where})."
    )
    if corpus.facts["sha256"] is None and len(leaked) <= _CHANCE_OVERLAP * len(corpus):
        # A user cannot edit a data set on the hub, and a large one may repeat a short pair by chance.
        note(f"{found} They were dropped.")
        kept = corpus.take(sorted(set(range(len(corpus))) - set(leaked)))
        return replace(kept, facts=corpus.facts | {"test_rows_dropped": len(leaked)})
    if not allow:
        raise InputError(f"{found} Use other data, or pass --allow-leak, which puts the run in the open track.")
    note(f"warning: {found} This run can enter the open track only.")
    return replace(corpus, facts=corpus.facts | {"test_rows": len(leaked)})


def drop_shared_premises(corpus: Corpus, tasks: Sequence[Task], allow: bool) -> Corpus:
    """Votes on another hypothesis for the same premise or story say much about a ChaosNLI item's own."""

    def premise(texts: tuple[str, ...]) -> tuple[str, ...]:
        return _key(texts)[: 2 if corpus.inputs.fields == ABDUCTIVE else 1]

    taken = {premise(texts) for task in tasks for texts in task.full.texts}
    kept = [row for row, texts in enumerate(corpus.inputs.texts) if premise(texts) not in taken]
    if not (shared := len(corpus) - len(kept)):
        return corpus
    found = f"{corpus.name}: {counted(shared, 'row')} with a premise or story of ChaosNLI"
    if allow:
        note(f"warning: {found} were kept. This run can enter the open track only.")
        return replace(corpus, facts=corpus.facts | {"shared_premises": shared})
    note(f"{found} dropped.")
    return replace(corpus.take(kept), facts=corpus.facts | {"shared_premises_dropped": shared})
