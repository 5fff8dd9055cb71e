"""The wording of a board of a lab's own tasks. It comes from their task files, and holds no item's text or votes."""

import shlex
from collections.abc import Mapping
from typing import Any

from dnli_bench.board import wording
from dnli_bench.board.tracks import ALL, DEV_SOFT_LABELS, EXTRA_SOFT_LABELS, NO_SOFT_LABELS, OPEN
from dnli_bench.board.wording import BENCHMARK_WORDING, Wording
from dnli_bench.metrics.meanings import MEANINGS

_TRACKS = {
    ALL: BENCHMARK_WORDING.tracks[ALL],
    NO_SOFT_LABELS: BENCHMARK_WORDING.tracks[NO_SOFT_LABELS],
    DEV_SOFT_LABELS: "Systems may use ordinary training data, and the votes on each task's dev items.",
    EXTRA_SOFT_LABELS: "Systems may use the dev votes, and votes on any other items that are not test items.",
    OPEN: BENCHMARK_WORDING.tracks[OPEN],
}


def task_flags(about: Mapping[str, Any]) -> str:
    """Return the --task flags that name all the tasks of a lab's board."""
    return " ".join(f"--task {shlex.quote(task['given_as'])}" for task in about["tasks"].values())


def _submit_steps(about: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return the steps to enter a lab's board, each as a sentence and its code."""
    flags, names = task_flags(about), " ".join(shlex.quote(task["given_as"]) for task in about["tasks"].values())
    return [
        (
            "Install dnli-bench, and export the tasks' texts in a clone of this board's repository. If the gold is "
            "private, ask the organisers for that export.",
            f"dnli-bench tasks export {names} -o inputs.jsonl",
        ),
        (
            "Write a line for each item to `run.jsonl`, with its `uid`, its `task`, and a share for each label.",
            '{"uid": "…", "task": "…", "probs": {"LABEL": 0.7, "OTHER LABEL": 0.3}}',
        ),
        (
            "Write the entry, with `--task` for each task that you predict, and open a pull request. If the gold is "
            "private, send `run.jsonl` to the organisers, who do this.",
            f'dnli-bench submit run.jsonl --name my-model --track no-soft-labels --author "Your Name" {flags}',
        ),
    ]


def own_wording(board: Mapping[str, Any]) -> Wording:
    """Return the wording for a board whose results.json has "about"."""
    about, shared = board["about"], BENCHMARK_WORDING.notes
    shown = dict.fromkeys(key for reference in board["references"].values() for key in reference["chance"])
    meanings = " ".join(MEANINGS[key] for key in shown)
    citations = dict.fromkeys(task["citation"].strip() for task in about["tasks"].values() if task["citation"].strip())
    versions = ", ".join(f"{name} {task['data']}" for name, task in about["tasks"].items())
    notes = {
        "Metrics": f"{meanings} Each figure is recomputed from the entry's committed predictions, on the test items.",
        "Versions": "Each task's gold has a fingerprint, which changes with its votes and with how they are read. "
        f"Scores compare only under the same one. This board's are: {versions}.",
        "Uncertainty": shared["Uncertainty"],
        "Reference rows": "Vote noise is the ceiling: what a system that knew each item's true split would score "
        "against as many fresh votes. The recorded votes stand in for that split, so with few votes it is optimistic. "
        "Chance predicts an even split.",
        "Parameters": wording.PARAMETERS,
        "Variants": shared["Variants"],
        "Slices": f"{shared['Slices']} Slices that are too small to judge are left out.",
        "Trust": "Scores that are too good to be true are flagged. A checkable entry has a saved predictor, which "
        "dnli-bench verify reruns on random test items. What a model was trained on rests on its authors' word.",
    }
    return Wording(
        title=about["title"],
        intro="People disagree when they label the same item. The task is to predict how their votes split.",
        tasks={
            name: task["description"] or f"{board['references'][name]['n']:,} test items."
            for name, task in about["tasks"].items()
            if name in board["references"]
        },
        tracks=_TRACKS,
        labels_seen="labels seen",
        to_run='Run these in a clone of the repository, after installing dnli-bench with its "baselines" extra.',
        submit=_submit_steps(about),
        cite="Cite the data that you used, and quote the signature line that dnli-bench prints with your scores.",
        bibtex="\n\n".join(citations),
        notes=notes,
    )
