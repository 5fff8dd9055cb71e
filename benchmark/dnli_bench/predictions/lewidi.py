"""Writing a run as the LeWiDi shared task takes it: a file of distributions, and one of each annotator's vote."""

import json
import re
from pathlib import Path

from dnli_bench.data.built_in import CUSTOM
from dnli_bench.data.labels import as_numbers
from dnli_bench.data.task import DEV_PREFIX, Task
from dnli_bench.io import files
from dnli_bench.io.errors import InputError, UsageError
from dnli_bench.io.messages import note, one_line, some
from dnli_bench.predictions.matching import Aligned
from dnli_bench.predictions.systems import Submission, name_of
from dnli_bench.predictions.writing import rounded


def check_task(task: Task) -> None:
    """Refuse a task for which the shared task has no known form of file."""
    if task.full.is_multi_label or task.is_graded:
        raise UsageError(
            f"--format lewidi cannot hold {task.name}, whose votes are not for one label each. The shared task's form "
            "for several labels (VariErr NLI) is unconfirmed, and participants' files differ. Keep to JSON Lines."
        )


def _name_of_set(task: Task) -> str:
    """Return the task's name or, for --gold, that of its file, such as CSC for CSC_test.json."""
    if task.name != CUSTOM or not task.files:
        return task.name
    return re.sub(r"_(test|dev)$", "", name_of(str(task.files[0])))


def _texts(aligned: Aligned, split: str) -> dict[str, str]:
    """Return the text of the file "soft", and of "pe" if the run has votes. Items are in the gold file's order."""
    task, votes = aligned.task, aligned.votes
    row_of = {task.full.uids[row]: row for row in aligned.covered(split)}
    in_file = [uid for rows in task.gold_rows for uid in rows.uids.values if uid in row_of]
    spelt = task.labels if as_numbers(task.labels) else [json.dumps(label) for label in task.labels]
    texts = {"soft": [], "pe": []} if votes else {"soft": list[str]()}
    for uid in dict.fromkeys([*in_file, *row_of]):
        row, name = row_of[uid], uid if split == "full" else uid.removeprefix(DEV_PREFIX)
        texts["soft"].append(f"{name}\t[{','.join(map(str, rounded(aligned.probs[row])))}]\n")
        if votes:
            start, end = votes.item.searchsorted([row, row + 1])
            texts["pe"].append(f"{name}\t[{','.join(spelt[label] for label in votes.label[start:end])}]\n")
    return {track: "".join(lines) for track, lines in texts.items()}


def write_files(run: Submission, folder: Path) -> None:
    """Write SET_SPLIT_soft.tsv for each task of a run, and SET_SPLIT_pe.tsv where it predicts each annotator's vote."""
    contents = {}
    for aligned in run.tasks.values():
        check_task(aligned.task)
        for track, text in _texts(aligned, run.split).items():
            path = folder / f"{_name_of_set(aligned.task)}_{run.split}_{track}.tsv"
            files.check_writable(path)
            if path.is_file() and path.read_bytes() != text.encode("utf-8", "replace"):
                raise InputError(f"{path}: holds other predictions. Remove it, or choose another folder with -o.")
            contents[path] = text
    files.write_files(contents)
    orders = " and ".join(some(aligned.task.labels, 12) for aligned in run.tasks.values())
    note(one_line(f"Wrote {' and '.join(map(str, contents))}. A distribution's labels are {orders}, in that order."))
