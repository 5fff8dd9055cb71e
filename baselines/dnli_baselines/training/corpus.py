"""Labelled texts: drawing a subset of them, and keeping test items out of training, selection and prompts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dnli_baselines.llm.prompt import Prompt
from dnli_bench.data import Distributions, Floats
from dnli_bench.data.task import ABDUCTIVE, Inputs, Split, Task, item_key, text_key
from dnli_bench.io.errors import InputError, place
from dnli_bench.io.messages import counted, note, quoted
from dnli_bench.io.sources import read_text
from dnli_bench.predictions.writing import EXTRA_SOFT_LABELS, NO_SOFT_LABELS, OPEN

_CHANCE_OVERLAP = 0.001
_FEW_LETTERS = 20  # an item with fewer may be part of any sentence by chance
_SETS_APART = re.compile(r'[\n\t:|"“”]|[-=]>|→')


@dataclass(frozen=True, eq=False)
class Corpus:
    """The labelled rows of one file or data set.

    `answers` index `inputs.labels`. `lines` say where each row came from, and `facts` go into the meta file.
    Where the targets are people's votes, `shares` is (n, labels), and `answers` are the most voted labels.
    `totals` then has each row's number of votes, if that is known. Where each row has a graded label instead, `scores`
    is (n,), and `answers` mean nothing.
    """

    name: str
    inputs: Inputs
    answers: list[int]
    lines: list[int]
    facts: dict[str, Any]
    shares: Distributions | None = None
    scores: Floats | None = None
    totals: Floats | None = None

    @staticmethod
    def of_part(task: Task, part: str) -> "Corpus":
        """Return the items of a task's "train" or "dev" part, with their votes."""
        gold, name = task.train if part == "train" else task.dev, f"{task.name}:{part}"
        facts = {"source": name, "sha256": task.data, "rows": len(gold)}
        lines = list(range(1, len(gold) + 1))
        return Corpus(name, gold.inputs, gold.majority.tolist(), lines, facts, gold.human, totals=gold.vote_totals)

    def __len__(self) -> int:
        return len(self.answers)

    @property
    def has_votes(self) -> bool:
        return self.shares is not None

    @property
    def is_graded(self) -> bool:
        return self.scores is not None

    @property
    def has_soft_labels(self) -> bool:
        return self.has_votes or self.is_graded

    @property
    def record(self) -> dict[str, Any]:
        """What a meta file records of these rows: their source's facts, and how many are used."""
        return self.facts | {"used": len(self)}

    @property
    def targets(self) -> Distributions:
        """Each row's distribution, (n, labels): the shares of its votes, or all on its one label."""
        return np.eye(len(self.inputs.labels))[self.answers] if self.shares is None else self.shares

    @property
    def weights(self) -> Floats:
        """Each row's weight in a loss, (n,), with a mean of 1. It grows with the square root of the row's votes.

        The votes themselves would let one item that everybody saw, such as an attention check, outweigh the rest.
        """
        if self.totals is None or not len(self):
            return np.ones(len(self))
        roots = np.sqrt(self.totals)
        weights: Floats = roots / roots.mean()
        return weights

    def take(self, rows: Sequence[int]) -> "Corpus":
        """Return the corpus of these rows alone."""
        inputs = replace(self.inputs, texts=tuple(self.inputs.texts[row] for row in rows))
        answers, lines = [self.answers[row] for row in rows], [self.lines[row] for row in rows]
        places = np.asarray(rows, dtype=np.intp)
        shares = None if self.shares is None else self.shares[places]
        scores = None if self.scores is None else self.scores[places]
        totals = None if self.totals is None else self.totals[places]
        return replace(self, inputs=inputs, answers=answers, lines=lines, shares=shares, scores=scores, totals=totals)


def track_of(corpora: Sequence[Corpus]) -> str:
    """Return the track of a model that learns from these corpora. Any overlap with a test split makes it open."""
    if any(corpus.facts.keys() & {"test_rows", "shared_premises"} for corpus in corpora):
        return OPEN
    return EXTRA_SOFT_LABELS if any(corpus.has_soft_labels for corpus in corpora) else NO_SOFT_LABELS


def shuffled_rows(count: int, seed: int) -> list[int]:
    """Return the numbers below `count` in a random order, which is the same in every version of NumPy."""
    order: list[int] = np.argsort(np.random.PCG64(seed).random_raw(count), kind="stable").tolist()
    return order


def draw(corpora: Sequence[Corpus], size: int) -> tuple[list[Corpus], list[Corpus]]:
    """Draw `size` rows, as evenly from the corpora as they allow, and return those rows and the rest.

    A `size` of 0 draws all rows. The draw is the same for every seed.
    """
    drawn, rest, left = {}, {}, size or sum(map(len, corpora))
    smallest_first = sorted(range(len(corpora)), key=lambda index: len(corpora[index]))
    for done, index in enumerate(smallest_first):
        corpus = corpora[index]
        share = min(len(corpus), left // (len(corpora) - done))
        order = shuffled_rows(len(corpus), 0)
        drawn[index], rest[index] = corpus.take(order[:share]), corpus.take(order[share:])
        left -= share
    return [drawn[index] for index in sorted(drawn)], [rest[index] for index in sorted(rest)]


def joined(corpora: Sequence[Corpus]) -> tuple[Inputs, Distributions]:
    """Return all the texts and their targets, (n, labels).

    If some labels are graded, those are one more column, and each row has NaN for the kind of target that it lacks.
    """
    inputs = replace(corpora[0].inputs, texts=tuple(texts for corpus in corpora for texts in corpus.inputs.texts))
    targets = np.concatenate([corpus.targets for corpus in corpora])
    scores = np.concatenate([np.full(len(each), np.nan) if each.scores is None else each.scores for each in corpora])
    if not any(corpus.is_graded for corpus in corpora):
        return inputs, targets
    targets[~np.isnan(scores)] = np.nan
    return inputs, np.column_stack([targets, scores])


def guard_corpus(corpus: Corpus, tasks: Sequence[Task], allow: bool) -> Corpus:
    """Refuse a corpus that holds test items of these tasks or, if that is allowed, record it in the corpus's facts."""
    tested = {task.name: set(map(item_key, task.test.texts)) for task in tasks}
    anywhere = set().union(*tested.values())
    keys = list(map(item_key, corpus.inputs.texts))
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
    """Drop the rows that share a premise or story with an item of these tasks or, if they are allowed, record them.

    Votes on another hypothesis for the same premise or story say much about a ChaosNLI item's own.
    """

    def premise(texts: tuple[str, ...]) -> tuple[str, ...]:
        return item_key(texts)[: 2 if corpus.inputs.fields == ABDUCTIVE else 1]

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


def _quoted_in(prompt: Prompt, items: Split) -> dict[tuple[str, ...], str]:
    """Return the key and uid of each item whose texts the prompt holds. A very short item must stand by itself."""
    text = "\n".join([prompt.system, prompt.question, *prompt.instructions.values()])
    pieces = set(map(text_key, _SETS_APART.split(text)))
    text += "".join(prompt.options.values())
    whole = f"{text_key(text)} {''.join(text.split())}"  # the key of a text such as "?!" keeps its punctuation
    found = {}
    for uid, key in zip(items.uids, map(item_key, items.texts), strict=True):
        searched = whole if sum(map(len, key)) >= _FEW_LETTERS else pieces
        if any(key) and all(part in searched for part in key):
            found[key] = uid
    return found


def _place_of(key: tuple[str, ...], file: str) -> str:
    """Return the file's name, with the line on which the item's longest text ends."""
    so_far = ""
    for number, line in enumerate(read_text(Path(file)).splitlines(), 1):
        so_far += text_key(line)
        if max(key, key=len) in so_far:
            return place(file, number)
    return file


def guard_prompt(prompt: Prompt, file: str, predicted: Task, tasks: Sequence[Task]) -> list[str]:
    """Refuse a prompt that quotes a test item of any of the tasks, and return the uids of the dev items that it quotes.

    Tasks overlap, so a dev item passes even if it is a test item of some task other than the one `predicted`.
    """
    dev = {key: uid for task in tasks for key, uid in _quoted_in(prompt, task.dev).items()}
    for task in tasks:
        for key, uid in _quoted_in(prompt, task.test).items():
            if task.name == predicted.name or key not in dev:
                raise InputError(
                    f"{_place_of(key, file)}: the prompt quotes {quoted(uid)}, a test item of {task.name}. Take it "
                    "out. For examples, use --shots."
                )
    return list(dev.values())
