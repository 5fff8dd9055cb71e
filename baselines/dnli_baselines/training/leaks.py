"""Keeping test items out of training, of checkpoint selection and of prompts."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dnli_baselines.item_keys import item_key, text_key
from dnli_baselines.language.prompt import Prompt
from dnli_baselines.training.corpus import Corpus
from dnli_bench.errors import InputError
from dnli_bench.progress import note
from dnli_bench.records.decoding import read_source
from dnli_bench.records.problems import Problems, place
from dnli_bench.tasks.inputs import ABDUCTIVE
from dnli_bench.tasks.task import Split, Task
from dnli_bench.text import counted, quoted

_CHANCE_OVERLAP = 0.001
_FEW_LETTERS = 20  # an item with fewer may be part of any sentence by chance
_SETS_APART = re.compile(r'[\n\t:|"“”]|[-=]>|→')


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
    whole, pieces = text_key(text + "".join(prompt.options.values())), set(map(text_key, _SETS_APART.split(text)))
    found = {}
    for uid, key in zip(items.uids, map(item_key, items.texts), strict=True):
        searched = whole if sum(map(len, key)) >= _FEW_LETTERS else pieces
        if any(key) and all(part in searched for part in key):
            found[key] = uid
    return found


def _place_of(key: tuple[str, ...], file: str) -> str:
    """Return the file's name, with the line on which the item's longest text ends."""
    so_far = ""
    for number, line in enumerate(read_source(Path(file), Problems()).text.splitlines(), 1):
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
