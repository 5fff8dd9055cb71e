"""Laying out results.json as the tables and plots that the Markdown and the page both show."""

import functools
import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dnli_bench.board.ranking import OVERALL, Board, tasks_of
from dnli_bench.data.built_in import title_of
from dnli_bench.metrics.catalogue import METRICS, Metric
from dnli_bench.predictions.writing import ALL, EXTRA_SOFT_LABELS, OPEN, RANKED, TRACKS
from dnli_bench.reports.figures import PUBLISHED, papers_best

EntryData = dict[str, Any]
"""One of the entries in results.json."""

_HUB = "https://huggingface.co/"
_CHECKPOINT = re.compile(r"(?P<name>\w[\w.-]*(?:/\w[\w.-]*)?)(?P<revision>@[0-9a-f]{40})?(?: \(.*\))?", re.ASCII)
_SCORE_TICKS = 5


@dataclass(frozen=True)
class BoardRow:
    """A line of a table. Its `kind` is entry, or that of a reference: human, ceiling, paper or chance.

    `figures` are as in results.json. `note` says what a reference is. `name` is the folder of the entry behind the row,
    if there is one. The row shows when the table is sorted by a metric in `shown_for`. On the other metrics, another
    row of its family is better.
    """

    kind: str
    title: str
    figures: list[dict[str, Any]]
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
    def size_key(self) -> float:
        """A key that sorts the smallest entry first, and one of unknown size last."""
        return math.inf if self.parameters is None else self.parameters


@dataclass(frozen=True)
class SizePlot:
    """A plot of entries' scores against their parameters, on a logarithmic axis.

    `front` has the entries that beat every smaller one. `sizes` and `scores` are the ticks of the two axes.
    """

    rows: list[BoardRow]
    front: list[BoardRow]
    sizes: list[float]
    scores: list[float]

    def x(self, parameters: float) -> str:
        """Return the place of a size on the axis, as a CSS percentage from the left."""
        return f"{math.log(parameters / self.sizes[0]) / math.log(self.sizes[-1] / self.sizes[0]):.1%}"


def _score_ticks(low: float, high: float) -> list[float]:
    """Return a few round numbers, evenly spaced, from below `low` to above `high`."""
    steps = (digit * 10.0**power for power in range(-2, 9) for digit in (1, 2, 5))
    step = next(step for step in steps if (high - low) / step < _SCORE_TICKS)
    return [round(index * step, 2) for index in range(math.ceil(low / step) - 1, math.floor(high / step) + 2)]


@dataclass(frozen=True)
class View:
    """One table of the board, for one task of `n` test items and one track.

    Its rows are in the order of the main metric, the first of `columns`, with flagged entries last. `left_out` counts
    the track's entries that lack a task of Overall.
    """

    task: str
    task_title: str
    n: int
    track: str
    columns: list[Metric]
    rows: list[BoardRow]
    left_out: int

    @property
    def main(self) -> Metric:
        return self.columns[0]

    @property
    def track_title(self) -> str:
        return "All ranked tracks" if self.track == ALL else self.track

    @property
    def title(self) -> str:
        return f"{self.task_title}: {self.track_title}"

    @property
    def entries(self) -> list[BoardRow]:
        return [row for row in self.rows if row.name]

    @property
    def runnable(self) -> list[BoardRow]:
        """The ranked entries whose saved predictor anyone can run."""
        return [row for row in self.entries if row.predict and row.rank]

    @property
    def unfolded(self) -> list[BoardRow]:
        """The rows that show at first."""
        return [row for row in self.rows if self.main.key in row.shown_for]

    @property
    def folded(self) -> list[BoardRow]:
        """The entries that do not show at first, being variants of a better one."""
        return [row for row in self.entries if self.main.key not in row.shown_for]

    @property
    def references(self) -> list[BoardRow]:
        """The rows that the chart draws as lines: people, vote noise, the paper and chance."""
        return [row for row in self.unfolded if row.kind != "entry" and row.value is not None]

    @functools.cached_property
    def axis(self) -> tuple[float, float]:
        """The chart's ends: round numbers that take in zero and every interval."""
        shown = [0.0, *(end for row in self.rows for end in row.figures[0].get("ci") or [row.value or 0.0])]
        return math.floor(min(shown) * 10) / 10, (math.floor(max(shown) * 10) + 1) / 10

    def best_for_their_size(self, rows: Sequence[BoardRow]) -> list[BoardRow]:
        """Return the rows that beat every smaller one, from the best down. An unknown size counts as the largest."""
        found: list[BoardRow] = []
        for row in sorted(rows, key=lambda row: (row.size_key, self.main.sort_key(row.value))):
            if not found or self.main.sort_key(row.value) < self.main.sort_key(found[-1].value):
                found.append(row)
        return found[::-1]

    @property
    def size_plot(self) -> SizePlot | None:
        """The plot of the table's entries, folded ones included, if two or more state their parameters."""
        rows = [row for row in self.entries if row.parameters and row.value is not None and not row.flagged]
        if len(rows) < 2:
            return None
        powers, values = [math.log10(row.size_key) for row in rows], [row.value or 0.0 for row in rows]
        sizes = [10.0**power for power in range(math.floor(min(powers)), math.floor(max(powers)) + 2)]
        return SizePlot(rows, self.best_for_their_size(rows), sizes, _score_ticks(min(values), max(values)))


def _result(entry: EntryData, task: str) -> Any:
    """Return an entry's part of results.json for a task or for Overall, or None if it has none."""
    return entry[OVERALL] if task == OVERALL else entry["tasks"].get(task)


def _entry_row(entry: EntryData, task: str, track: str) -> BoardRow:
    result = _result(entry, task)
    standing = result["across_tracks"] if track == ALL else result
    return BoardRow(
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


def _values(row: BoardRow) -> tuple[float | None, ...]:
    return tuple(figure["value"] for figure in row.figures)


def _families(entries: list[EntryData], rows: list[BoardRow]) -> list[list[BoardRow]]:
    """Group rows of the same authors that name the same family, or that have the very same figures."""
    groups: list[tuple[set[object], list[BoardRow]]] = []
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


def _tie_break(row: BoardRow) -> tuple[int, bool, float, str]:
    """Return a key for rows with equal figures: the stricter track first, then a runnable row, then the smaller."""
    return TRACKS.index(row.track), not row.predict, row.size_key, row.name


def _with_folds(entries: list[EntryData], rows: list[BoardRow], columns: list[Metric]) -> list[BoardRow]:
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


def _paper_rows(task: str, track: str, columns: list[Metric]) -> list[BoardRow]:
    """Return a row for each of the paper's methods that is, within the track, its best on some metric."""
    tasks = tasks_of(task)
    best_on: dict[tuple[str, ...], list[str]] = {}
    for metric in columns:
        methods = tuple(papers_best(each, EXTRA_SOFT_LABELS if track == ALL else track, metric.key) for each in tasks)
        best_on.setdefault(methods, []).append(metric.key)
    rows = []
    for methods, keys in best_on.items():
        reported = [PUBLISHED[each][method] for each, method in zip(tasks, methods, strict=True)]
        figures = [{"value": round(statistics.mean(each[m.key] for each in reported), 4)} for m in columns]
        rows.append(BoardRow("paper", "The paper's best", figures, tuple(keys), "; ".join(dict.fromkeys(methods))))
    return rows


def _view(board: Board, task: str, track: str) -> View:
    """Return the table of one task and track, with the reference rows among the entries."""
    reference = board["references"][task]
    keys = tuple(reference["chance"])
    columns = [METRICS[key] for key in keys]
    of_track = [entry for entry in board["entries"] if entry["track"] in (RANKED if track == ALL else [track])]
    entries = [entry for entry in of_track if _result(entry, task)]
    rows = _with_folds(entries, [_entry_row(entry, task, track) for entry in entries], columns)
    chance = BoardRow("chance", "Chance", list(reference["chance"].values()), keys, "an even split")
    # An entry that predicts an even split is that reference, and needs no second row.
    if even := next((row for row in rows if _values(row) == _values(chance)), None):
        rows.remove(even)
        chance = replace(chance, name=even.name, rank=even.rank)
    if human := reference["human"]:
        rows.append(
            BoardRow("human", "Human", [{"value": each} for each in human.values()], keys, "the paper's estimate")
        )
    if noise := reference.get("vote_noise"):
        figures = [{"value": noise.get(key)} for key in keys]
        rows.append(BoardRow("ceiling", "Vote noise", figures, keys, "a perfect predictor"))
    if "reported" in board:
        rows += _paper_rows(task, track, columns)
    rows.append(chance)
    rows.sort(key=lambda row: (row.flagged, columns[0].sort_key(row.value)))
    left_out = len(of_track) - len(entries) if task == OVERALL else 0
    if "about" in board:
        title = board["about"]["tasks"][task]["title"]
    else:
        title = "Overall" if task == OVERALL else title_of(task)
    return View(task, title, reference["n"], track, columns, rows, left_out)


def views(board: Board) -> list[View]:
    """Return, for each task, the table of all ranked tracks, and then each track's, even if it is empty."""
    tracks = [ALL, *reversed(RANKED), OPEN]
    return [_view(board, task, track) for task in board["references"] for track in tracks]


def view_to_recommend(tables: Sequence[View]) -> View | None:
    """Return the table of the task that the most runnable entries cover, and of several such, the largest."""
    ready = [view for view in tables if view.track == ALL and view.runnable]
    return max(ready, key=lambda view: (len(view.runnable), view.n), default=None)


def hub_links(board: Board) -> dict[str, str]:
    """Return the address of each checkpoint that some entry pins to a revision, which shows that it is on the hub."""
    found = [match for entry in board["entries"] for match in map(_CHECKPOINT.fullmatch, entry["checkpoint"]) if match]
    pinned = {match["name"] for match in found if match["revision"]}
    return {match[0]: _HUB + match["name"] for match in found if match["name"] in pinned}
