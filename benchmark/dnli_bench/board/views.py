"""What the board says, on the page and in the Markdown alike.

The wording of a board of a lab's own tasks. It comes from their task files, and holds no item's text or votes.

The board's tables, as the Markdown and the page both show them.

An entry's details, as the Markdown and the page both show them.

What the board says beside its tables: where the best entry stands, which model to use, and what size buys.
"""

import math
import re
import shlex
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from dnli_bench.board.ranking import OVERALL
from dnli_bench.data.built_in import CHAOS_TASKS, title_of
from dnli_bench.io.messages import counted
from dnli_bench.metrics.catalogue import MEANINGS, METRICS, Metric
from dnli_bench.predictions.writing import ALL, DEV_SOFT_LABELS, EXTRA_SOFT_LABELS, NO_SOFT_LABELS, OPEN, RANKED, TRACKS
from dnli_bench.reports.figures import PUBLISHED, TRANSFER_TASKS, papers_best


@dataclass(frozen=True)
class Wording:
    """The texts that differ between the benchmark's board and a board of a lab's own tasks.

    `submit` has the steps to enter the board, each as a sentence and its code.
    """

    title: str
    intro: str
    tasks: Mapping[str, str]
    tracks: Mapping[str, str]
    labels_seen: str
    to_run: str
    submit: Sequence[tuple[str, str]]
    cite: str
    bibtex: str
    notes: Mapping[str, str]
    guide_with_no_link: str = "dnli-bench's manual, in `docs/submitting.md`, has all the rules."
    example: Mapping[str, Any] | None = None
    paper: str | None = None


_TITLE = "dnli-bench leaderboard"
_INTRO = (
    "People disagree about whether one sentence follows from another. "
    "The task, from the 2022 paper “Distributed NLI”, is to predict how their votes split."
)
_EXAMPLE = {
    "premise": "A man runs along the platform",
    "hypothesis": "He is late for his train",
    "answers": ["yes", "maybe", "no"],
    "shares": {"People": [42, 55, 3], "A model": [8, 91, 1]},
}

_TASKS = {
    OVERALL: "The mean JSD of the three ChaosNLI tasks, whose items have 100 votes each.",
    "chaosnli-s": "Sentence pairs about photographs (SNLI), with 100 votes each.",
    "chaosnli-m": "Sentence pairs from speech, fiction, letters and more (MNLI), with 100 votes each.",
    "chaosnli-alpha": "Which of two middles fits a story's start and end (αNLI), with 100 votes each.",
    "pk2019": "Sentence pairs from other collections, with 15 to 45 votes each and no dev split.",
    "unli": "SNLI pairs, each with the probability that people gave the second sentence. Scored by correlation.",
}
_TRACKS = {
    ALL: "A track says which of people's votes a system could learn from: none, dev votes, or others too.",
    NO_SOFT_LABELS: "Systems may use ordinary training data, with one label an item, and no votes.",
    DEV_SOFT_LABELS: "Systems may use ordinary training data, and the votes on each task's 100 dev items.",
    EXTRA_SOFT_LABELS: "Systems may use the dev votes, and votes on other items that share no premise or story with "
    "ChaosNLI.",
    OPEN: "Systems may use anything, even test votes, so they are not ranked.",
}

MARKS = {
    "≈": "not clearly behind the best",
    "↻ checkable": "anyone can rerun its saved predictor",
    "⚠ flagged": "too good to be true, so not ranked",
}

_TO_RUN = 'Run these in a clone of the repository, after `pip install ".[baselines]"`.'

_SUBMIT = [
    (
        "Fork and clone the repository. In the clone, install it with Python 3.11 or later, and export a task's texts.",
        """python3 -m venv .venv
. .venv/bin/activate
pip install .
mkdir -p runs
dnli-bench tasks export chaosnli-m -o data/inputs.jsonl""",
    ),
    (
        "Write a line for each item to `runs/run.jsonl`. Put your model in place of this toy, which counts words.",
        """python - <<'END'
import json

def my_model(premise, hypothesis):
    words = set(hypothesis.split())
    seen = len(words & set(premise.split())) / len(words)
    yes = 0.2 + 0.4 * seen
    return {"entailment": yes, "neutral": 0.8 - yes, "contradiction": 0.2}

with open("data/inputs.jsonl", encoding="utf-8") as items, open("runs/run.jsonl", "w") as out:
    for item in map(json.loads, items):
        probs = my_model(item["premise"], item["hypothesis"])
        print(json.dumps({"uid": item["uid"], "probs": probs}), file=out)
END""",
    ),
    (
        "Write the entry under your own name and track, rebuild the board, and commit both. Then push, and open a "
        "pull request.",
        """dnli-bench submit runs/run.jsonl --name my-model --track no-soft-labels \\
  --author "Your Name" --title "Word overlap" --description "How it works."
dnli-bench leaderboard
git switch -c my-model
git add submissions/my-model leaderboard
git commit -m 'Enter my-model'""",
    ),
]
RULES = (
    "A run must cover every test item of its tasks, and be no copy of another entry's. Give one file for each seed. "
    "With `--predictor`, anyone can run and check your entry."
)
GUIDE = "has all the rules."
_GUIDE_WITH_NO_LINK = f"The guide, `docs/submitting.md` in the repository, {GUIDE}"

_CITE = (
    "Cite the paper that defined the task, Zhou et al. (2022), and the data that you used. ChaosNLI's votes are by Nie "
    "et al. (2020), on texts from SNLI (Bowman et al., 2015), MNLI (Williams et al., 2018) and αNLI (Bhagavatula et "
    "al., 2020). PK2019 is by Pavlick and Kwiatkowski (2019), and UNLI, on SNLI's texts, by Chen et al. (2020). Quote "
    "the signature line that dnli-bench prints with your scores."
)
_BIBTEX = Path(__file__).with_name("citations.bib").read_text(encoding="utf-8").strip()
_PAPER = "https://aclanthology.org/2022.findings-acl.79/"

PARAMETERS = (
    "These are the millions (M) of weights that one item passes through, with every member of an ensemble and every "
    "pass counted, as the entry states them. Unlike time, they compare across machines."
)
_NOTES = {
    "Metrics": "JSD is the Jensen-Shannon distance between the predicted split and the votes, averaged over items: 0 "
    "is a perfect match. KL punishes misplaced confidence more. Accuracy is against the majority vote. Every entry's "
    "figures are recomputed from its committed predictions, on the test splits.",
    "Uncertainty": "Brackets are 95% bootstrap intervals over items, and ± is the standard deviation over runs. ≈ "
    "marks an entry that a test over items and runs cannot tell from the best of its table (5%, with Holm's "
    "correction). For an entry with one run, the test cannot see how much another seed would differ.",
    "Reference rows": "Human is the estimate of the paper's authors. The paper's best is, of its RoBERTa-large methods "
    "that the track allows, the best on the metric that the table is sorted by; it is copied, not rescored. "
    "Chance predicts an even split. "
    "Human and the paper are not ranked.",
    "Parameters": f"{PARAMETERS} Overall shows the largest of the three tasks.",
    "Variants": "Of the same authors' entries that are one family or have the same figures, a table shows the best at "
    "first. The others keep their ranks, which is why some ranks seem to be missing.",
    "Slices": "An entry's details part each task's items by their majority label, and by agreement: the top label has "
    "under 60% of the votes (low), under 80% (medium), or more (high). A rank there is among all ranked tracks, and "
    "is no test.",
    "Trust": "The gold labels are public. Scores that are too good to be true are flagged, but a blend of gold and "
    "model passes every statistical check. A checkable entry has a saved predictor, which dnli-bench verify reruns on "
    "random test items. That shows that the model gives these predictions, not what it was trained on: for that, and "
    "for all other entries, the board rests on the authors' word.",
}
PUBLISHED_NOTE = (
    "From Zhou, Nie and Bansal (2022), with RoBERTa-large: JSD / KL / accuracy, and for UNLI Pearson / Spearman."
)

BENCHMARK_WORDING = Wording(
    title=_TITLE,
    intro=_INTRO,
    tasks=_TASKS,
    tracks=_TRACKS,
    labels_seen="ChaosNLI labels seen",
    to_run=_TO_RUN,
    submit=_SUBMIT,
    cite=_CITE,
    bibtex=_BIBTEX,
    notes=_NOTES,
    guide_with_no_link=_GUIDE_WITH_NO_LINK,
    example=_EXAMPLE,
    paper=_PAPER,
)


_OWN_TRACKS = {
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
        "Parameters": PARAMETERS,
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
        tracks=_OWN_TRACKS,
        labels_seen="labels seen",
        to_run='Run these in a clone of the repository, after installing dnli-bench with its "baselines" extra.',
        submit=_submit_steps(about),
        cite="Cite the data that you used, and quote the signature line that dnli-bench prints with your scores.",
        bibtex="\n\n".join(citations),
        notes=notes,
    )


Board = dict[str, Any]
"""The content of results.json."""
EntryData = dict[str, Any]
"""One of the entries in results.json."""
Figure = dict[str, Any]
"""One metric in results.json: its value and, for an entry, ci, sd and best."""


@dataclass(frozen=True)
class Cell:
    """One figure, as its `value` to sort by and as the texts that are shown."""

    value: float | None
    text: str
    sd: str = ""
    interval: str = ""


@dataclass(frozen=True)
class Row:
    """A line of a table. Its `kind` is entry, or that of a reference: human, ceiling, paper or chance.

    `note` says what a reference is. `name` is the folder of the entry behind the row, if there is one. The row shows
    when the table is sorted by a metric in `shown_for`. On the other metrics, another row of its family is better.
    """

    kind: str
    title: str
    figures: list[Figure]
    shown_for: tuple[str, ...] = ()
    note: str = ""
    name: str = ""
    track: str = ""
    rank: int | None = None
    is_level: bool = False
    parameters: float | None = None
    runs: int | None = None
    flagged: bool = False
    checkable: bool = False
    predict: str | None = None

    @property
    def value(self) -> float | None:
        """The row's figure on the main metric."""
        value: float | None = self.figures[0]["value"]
        return value

    @property
    def place(self) -> str:
        """The rank as it is shown, with ≈ for an entry that cannot be told from the best."""
        if self.rank is None:
            return "–" if self.kind == "entry" else ""
        return f"{self.rank} ≈" if self.is_level and self.rank > 1 else str(self.rank)

    @property
    def cells(self) -> list[Cell]:
        return [cell_of(figure) for figure in self.figures]

    @property
    def size(self) -> str:
        """The number of parameters as it is shown, or an empty text if the entry states none."""
        return "" if self.parameters is None else millions(self.parameters)


@dataclass(frozen=True)
class View:
    """One table of the board, for one task and one track.

    Its rows are in the order of the main metric, the first of `columns`, with flagged entries last. `left_out` counts
    the track's entries that lack a task of Overall. `explanation` has a sentence on the task and one on the track.
    """

    task: str
    track: str
    columns: list[Metric]
    rows: list[Row]
    left_out: int
    task_title: str
    explanation: dict[str, str]

    @property
    def main(self) -> Metric:
        return self.columns[0]

    @property
    def title(self) -> str:
        return f"{self.task_title}: {track_title(self.track)}"

    @property
    def left_out_note(self) -> str:
        if not self.left_out:
            return ""
        return f"Entries that lack one of the three tasks ({self.left_out}) are in their own tasks' tables."

    @property
    def entries(self) -> list[Row]:
        return [row for row in self.rows if row.name]

    @property
    def unfolded(self) -> list[Row]:
        """The rows that show at first."""
        return [row for row in self.rows if self.main.key in row.shown_for]

    @property
    def folded_count(self) -> str:
        """The number of entries that do not show at first, as in "2 variants", or an empty text if none."""
        count = sum(self.main.key not in row.shown_for for row in self.entries)
        return counted(count, "variant") if count else ""

    @property
    def references(self) -> list[Row]:
        """The rows that the chart draws as lines: people, the ceiling, the paper and chance."""
        return [row for row in self.unfolded if row.kind != "entry" and row.value is not None]

    @property
    def marks(self) -> dict[str, str]:
        """The marks that this table uses, with their meanings."""
        used = (
            any("≈" in row.place for row in self.rows),
            any(row.checkable for row in self.rows),
            any(row.flagged for row in self.rows),
        )
        return {mark: meaning for (mark, meaning), is_used in zip(MARKS.items(), used, strict=True) if is_used}

    @property
    def axis(self) -> tuple[float, float]:
        """The chart's ends: round numbers that take in zero and every interval."""
        shown = [0.0, *(end for row in self.rows for end in row.figures[0].get("ci") or [row.value or 0.0])]
        return math.floor(min(shown) * 10) / 10, (math.floor(max(shown) * 10) + 1) / 10

    def position(self, value: float) -> str:
        """Return the place of a value on the chart's axis, as a CSS percentage."""
        low, high = self.axis
        return f"{(value - low) / (high - low):.1%}"


def wording_of(board: Board) -> Wording:
    """Return the benchmark's wording, or that of a lab's own board."""
    return own_wording(board) if "about" in board else BENCHMARK_WORDING


def task_title(board: Board, task: str) -> str:
    if "about" in board:
        return str(board["about"]["tasks"][task]["title"])
    return "Overall" if task == OVERALL else title_of(task)


def track_title(track: str) -> str:
    return "All ranked tracks" if track == ALL else track


def millions(parameters: float) -> str:
    """Format a number of parameters that is given in millions, as in "184 M"."""
    return f"{parameters:,.0f} M" if parameters >= 10 else f"{parameters:.2g} M"


def cell_of(figure: Figure) -> Cell:
    """Format one metric of results.json."""
    if figure["value"] is None:
        return Cell(None, "–")
    return Cell(
        figure["value"],
        f"{figure['value']:.4f}",
        "" if figure.get("sd") is None else f"± {figure['sd']:.4f}",
        f"[{figure['ci'][0]:.4f}, {figure['ci'][1]:.4f}]" if figure.get("ci") else "",
    )


def _result(entry: EntryData, task: str) -> Any:
    """Return an entry's part of results.json for a task or for Overall, or None if it has none."""
    return entry[OVERALL] if task == OVERALL else entry["tasks"].get(task)


def _entry_row(entry: EntryData, task: str, track: str) -> Row:
    result = _result(entry, task)
    standing = result["across_tracks"] if track == ALL else result
    return Row(
        "entry",
        entry["title"] or entry["name"],
        list(result["metrics"].values()),
        name=entry["name"],
        track=entry["track"],
        rank=standing["rank"],
        is_level=standing["level_with_best"],
        parameters=result["parameters"],
        runs=entry["runs"],
        flagged=any(each["flagged"] for each in entry["tasks"].values()),
        checkable=entry["checkable"],
        predict=result["predict"],
    )


def _values(row: Row) -> tuple[float | None, ...]:
    return tuple(figure["value"] for figure in row.figures)


def _families(entries: list[EntryData], rows: list[Row]) -> list[list[Row]]:
    """Group rows of the same authors that name the same family, or that have the very same figures."""
    groups: list[tuple[set[object], list[Row]]] = []
    for entry, row in zip(entries, rows, strict=True):
        authors = frozenset(entry["authors"])
        traits: set[object] = set()
        if authors and not row.flagged:
            traits = {(authors, trait) for trait in (entry["family"], _values(row)) if trait}
        members = [row]
        for group in [group for group in groups if group[0] & traits]:
            groups.remove(group)
            traits, members = traits | group[0], group[1] + members
        groups.append((traits, members))
    return [members for _, members in groups]


def _tie_break(row: Row) -> tuple[int, bool, float, str]:
    """Return a key for rows with equal figures: the stricter track first, then a runnable row, then the smaller."""
    return TRACKS.index(row.track), not row.predict, row.parameters or math.inf, row.name


def _with_folds(entries: list[EntryData], rows: list[Row], columns: list[Metric]) -> list[Row]:
    """Return the rows with `shown_for` set to the metrics on which each is the best of its family.

    No entry is then ever folded away behind a worse one.
    """
    found = []
    for family in _families(entries, rows):
        family.sort(key=lambda row: (columns[0].sort_key(row.value), _tie_break(row)))
        best = {}
        for at, metric in enumerate(columns):
            keys = [metric.sort_key(_values(row)[at]) for row in family]
            best[metric.key] = family[keys.index(min(keys))].name
        found += [replace(row, shown_for=tuple(key for key in best if best[key] == row.name)) for row in family]
    return sorted(found, key=_tie_break)


def _paper_rows(task: str, track: str, columns: list[Metric]) -> list[Row]:
    """Return a row for each of the paper's methods that is, within the track, its best on some metric."""
    tasks = CHAOS_TASKS if task == OVERALL else (task,)
    best_on: dict[tuple[str, ...], list[str]] = {}
    for metric in columns:
        methods = tuple(papers_best(each, EXTRA_SOFT_LABELS if track == ALL else track, metric.key) for each in tasks)
        best_on.setdefault(methods, []).append(metric.key)
    rows = []
    for methods, keys in best_on.items():
        reported = [PUBLISHED[each][method] for each, method in zip(tasks, methods, strict=True)]
        figures = [{"value": round(statistics.mean(each[m.key] for each in reported), 4)} for m in columns]
        rows.append(Row("paper", "The paper's best", figures, tuple(keys), "; ".join(dict.fromkeys(methods))))
    return rows


def _view(board: Board, task: str, track: str) -> View:
    """Return the table of one task and track, with the reference rows among the entries."""
    reference = board["references"][task]
    keys = tuple(reference["chance"])
    columns = [METRICS[key] for key in keys]
    of_track = [entry for entry in board["entries"] if entry["track"] in (RANKED if track == ALL else [track])]
    entries = [entry for entry in of_track if _result(entry, task)]
    rows = _with_folds(entries, [_entry_row(entry, task, track) for entry in entries], columns)
    chance = Row("chance", "Chance", list(reference["chance"].values()), keys, "an even split")
    # An entry that predicts an even split is that reference, and needs no second row.
    if even := next((row for row in rows if _values(row) == _values(chance)), None):
        rows.remove(even)
        chance = replace(chance, name=even.name, rank=even.rank)
    if human := reference["human"]:
        rows.append(Row("human", "Human", [{"value": each} for each in human.values()], keys, "the paper's estimate"))
    if noise := reference.get("vote_noise"):
        rows.append(Row("ceiling", "Vote noise", [{"value": each} for each in noise.values()], keys, "the ceiling"))
    if "reported" in board:
        rows += _paper_rows(task, track, columns)
    rows.append(chance)
    rows.sort(key=lambda row: (row.flagged, columns[0].sort_key(row.value)))
    title, words = task_title(board, task), wording_of(board)
    explanation = {title: words.tasks[task], track_title(track): words.tracks[track]}
    return View(task, track, columns, rows, len(of_track) - len(entries) if task == OVERALL else 0, title, explanation)


def views(board: Board) -> list[View]:
    """Return, for each task that has an entry, the table of all ranked tracks, and then each track's, even if empty."""
    tracks = [ALL, *reversed(RANKED), OPEN]
    return [_view(board, task, track) for task in board["references"] for track in tracks]


def published_tables(board: Board) -> list[tuple[list[str], list[list[str]]]]:
    """Return the header and the rows of each table of the paper's figures. A lab's own board has none."""
    if "reported" not in board:
        return []
    reported, tables = board["reported"], []

    def cell(task: str, method: str) -> str:
        if method not in reported[task]:
            return "–"
        return " / ".join(f"{value:.4f}" for value in reported[task][method].values())

    for tasks in (CHAOS_TASKS, TRANSFER_TASKS):
        rows = [[method, *(cell(task, method) for task in tasks)] for method in reported[tasks[-1]]]
        tables.append((["Method", *map(title_of, tasks)], rows))
    return tables


_HUB = "https://huggingface.co/"
_CHECKPOINT = re.compile(r"(?P<name>\w[\w.-]*(?:/\w[\w.-]*)?)(?P<revision>@[0-9a-f]{40})?(?: \(.*\))?", re.ASCII)
_SLICE_TITLES = {"label": "Majority: {}", "agreement": "Agreement: {}"}


class Fact(NamedTuple):
    """A line of an entry's details. The `text` is shown as prose, as code, or as code to copy, and may be a `link`."""

    term: str
    text: str
    form: Literal["prose", "code", "copy"] = "prose"
    link: str | None = None


class SliceRow(NamedTuple):
    """An entry's figure and rank on one slice of a task, or on all its items."""

    title: str
    n: int
    too_small: bool
    cell: Cell
    rank: int | None


class SliceTable(NamedTuple):
    """An entry's main metric on one task: on all the items, and then on each slice."""

    task: str
    metric: str
    rows: list[SliceRow]


@dataclass(frozen=True)
class Details:
    """All that the board shows of one entry below the tables. `name` is its folder's."""

    name: str
    title: str
    facts: list[Fact]
    slices: list[SliceTable]


def _hub_names(board: Board) -> set[str]:
    """Return the checkpoints that some entry pins to a revision, and that are thus on the hub and no local folder."""
    found = (_CHECKPOINT.fullmatch(text) for entry in board["entries"] for text in entry["checkpoint"])
    return {match["name"] for match in found if match and match["revision"]}


def _model_fact(checkpoint: str, on_hub: set[str]) -> Fact:
    """Return the line for one checkpoint, with a link if the checkpoint is known to be on the hub."""
    match = _CHECKPOINT.fullmatch(checkpoint)
    return Fact("Model", checkpoint, link=_HUB + match["name"] if match and match["name"] in on_hub else None)


def _parameters_sentence(entry: EntryData, board: Board) -> str:
    if entry["parameters"] is None:
        return ""
    text = f"An item passes through {millions(entry['parameters'])} weights"
    by_task = [
        f"{millions(result['parameters'])} on {task_title(board, task)}"
        for task, result in entry["tasks"].items()
        if result["parameters"] != entry["parameters"]
    ]
    return f"{text}, but {', '.join(by_task)}." if by_task else f"{text}."


def _time_sentence(entry: EntryData) -> str:
    if not entry["core_minutes"]:
        return ""
    return (
        f"About {counted(round(entry['core_minutes']), 'core-minute')}: the CPU time to make the whole entry on its "
        "authors' machine, training included, summed over cores."
    )


def _facts(entry: EntryData, board: Board, on_hub: set[str]) -> list[Fact]:
    """Return the lines of an entry's details, leaving out those that it has nothing to say in."""
    facts = []
    if flagged := ", ".join(task_title(board, task) for task, result in entry["tasks"].items() if result["flagged"]):
        facts.append(
            Fact("Flagged", f"Too good to be true on {flagged}: at or below vote noise, or copies of the gold.")
        )
    facts += [
        Fact("Description", entry["description"]),
        Fact("Authors", ", ".join(entry["authors"])),
        Fact("Track", f"{entry['track']} ({wording_of(board).labels_seen}: {entry['labels_seen']})"),
    ]
    for task, result in entry["tasks"].items():
        if result["predict"]:
            facts.append(Fact(f"Run it as on {task_title(board, task)}", result["predict"], "copy"))
    if entry["checkable"]:
        flags = task_flags(board["about"]) if "about" in board else ""
        facts.append(Fact("Check it", f"dnli-bench verify submissions/{entry['name']} {flags}".strip(), "copy"))
    else:
        facts.append(Fact("Checkable", f"No. {entry['obstacle']}"))
    facts += [
        *(_model_fact(checkpoint, on_hub) for checkpoint in entry["checkpoint"]),
        *(Fact("Training data", source) for source in entry["training_data"]),
        *(Fact("Link", link, link=link) for link in entry["links"]),
        Fact("Parameters", _parameters_sentence(entry, board)),
        Fact("Time", _time_sentence(entry)),
        Fact("Made with", entry["command"], "code"),
    ]
    return [fact for fact in facts if fact.text]


def _slice_tables(entry: EntryData, board: Board) -> list[SliceTable]:
    """Return a table for each of an entry's tasks, with its main metric on all items and on each slice."""
    tables = []
    for task, result in entry["tasks"].items():
        metric, size = next(iter(result["metrics"])), board["references"][task]["n"]
        rows = [SliceRow("All", size, False, cell_of(result["metrics"][metric]), result["across_tracks"]["rank"])]
        for by, slices in result["slices"].items():
            for name, part in slices.items():
                title = _SLICE_TITLES[by].format(name)
                rows.append(
                    SliceRow(title, part["n"], part["too_small"], cell_of(part["metrics"][metric]), part["rank"])
                )
        tables.append(SliceTable(task_title(board, task), METRICS[metric].title, rows))
    return tables


def details(board: Board) -> list[Details]:
    """Return every entry's details, in the order of their titles."""
    on_hub = _hub_names(board)
    found = [
        Details(
            entry["name"], entry["title"] or entry["name"], _facts(entry, board, on_hub), _slice_tables(entry, board)
        )
        for entry in board["entries"]
    ]
    return sorted(found, key=lambda each: each.title.casefold())


_SCORE_TICKS = 5
_MOST_PICKS = 3


@dataclass(frozen=True)
class Standing:
    """The best entry of all ranked tracks among the references, on one task."""

    view: View
    best: Row

    @property
    def rows(self) -> list[Row]:
        return [row for row in self.view.rows if row is self.best or row in self.view.references]

    @property
    def caption(self) -> str:
        where = "mean of the three ChaosNLI tasks" if self.view.task == OVERALL else self.view.task_title
        if self.view.main.lower_is_better:
            return f"Distance from people's votes ({self.view.main.title}, {where}). Lower is better."
        if self.view.main.is_mean:
            return f"Agreement with people's votes ({self.view.main.title}, {where}). Higher is better."
        return f"Correlation with people's judgements ({self.view.main.title}, {where}). Higher is better."

    def bar_length(self, row: Row) -> str:
        """Return the length of a row's bar, as a CSS percentage of the longest."""
        longest = max(0.01, *(other.value or 0 for other in self.rows))
        return f"{max(row.value or 0, 0) / longest:.1%}"


def standing(tables: Sequence[View]) -> Standing | None:
    """Return the standing on the first task that has a ranked entry."""
    for view in tables:
        for row in view.entries:
            if view.track == ALL and row.rank == 1:
                return Standing(view, row)
    return None


def best_for_their_size(view: View, rows: Sequence[Row]) -> list[Row]:
    """Return the rows that beat every smaller one, from the best down. One of unknown size counts as the largest."""
    found: list[Row] = []
    for row in sorted(rows, key=lambda row: (row.parameters or math.inf, view.main.sort_key(row.value))):
        if not found or view.main.sort_key(row.value) < view.main.sort_key(found[-1].value):
            found.append(row)
    return found[::-1]


@dataclass(frozen=True)
class Advice:
    """The entries to recommend: those that anyone can run, and that no smaller such entry beats on one task.

    `picks` has each entry with the reason for it, such as "The smallest".
    """

    view: View
    picks: list[tuple[str, Row]]

    @property
    def basis(self) -> str:
        """The sentence that says how the entries were chosen."""
        return (
            "These are chosen from the ranked entries that are ready to run, having a saved predictor, by "
            f"{self.view.main.title} on {self.view.task_title} ({self.view.main.better} is better)."
        )


def advice(board: Board, tables: Sequence[View]) -> Advice | None:
    """Return the advice for the task that the most runnable entries cover, and of several such, the largest."""
    ready = [(view, [row for row in view.entries if row.predict and row.rank]) for view in tables if view.track == ALL]
    if not any(rows for _, rows in ready):
        return None
    view, rows = max(ready, key=lambda pair: (len(pair[1]), board["references"][pair[0].task]["n"]))
    best, *smaller = best_for_their_size(view, rows)
    picks = [("The best", best), *(("Smaller", row) for row in smaller[:-1][: _MOST_PICKS - 2])]
    if smaller:
        picks.append(("The smallest", smaller[-1]))
    return Advice(view, picks)


@dataclass(frozen=True)
class SizePlot:
    """A plot of entries' scores against their parameters, on a logarithmic axis.

    `front` has the entries that beat every smaller one. `sizes` and `scores` are the ticks of the two axes.
    """

    rows: list[Row]
    front: list[Row]
    sizes: list[float]
    scores: list[float]

    def x(self, parameters: float) -> str:
        """Return the place of a size on the axis, as a CSS percentage from the left."""
        return f"{math.log(parameters / self.sizes[0]) / math.log(self.sizes[-1] / self.sizes[0]):.1%}"

    def y(self, score: float) -> str:
        """Return the place of a score on the axis, as a CSS percentage from the top."""
        return f"{(self.scores[-1] - score) / (self.scores[-1] - self.scores[0]):.1%}"


def _score_ticks(low: float, high: float) -> list[float]:
    """Return a few round numbers, evenly spaced, from below `low` to above `high`."""
    steps = (digit * 10.0**power for power in range(-2, 9) for digit in (1, 2, 5))
    step = next(step for step in steps if (high - low) / step < _SCORE_TICKS)
    return [round(index * step, 2) for index in range(math.ceil(low / step) - 1, math.floor(high / step) + 2)]


def size_plot(view: View) -> SizePlot | None:
    """Return the plot of a table's entries, folded ones included, if two or more state their parameters."""
    rows = [row for row in view.entries if row.parameters and row.value is not None and not row.flagged]
    if len(rows) < 2:
        return None
    powers, values = [math.log10(row.parameters or 1) for row in rows], [row.value or 0.0 for row in rows]
    sizes = [10.0**power for power in range(math.floor(min(powers)), math.floor(max(powers)) + 2)]
    return SizePlot(rows, best_for_their_size(view, rows), sizes, _score_ticks(min(values), max(values)))
