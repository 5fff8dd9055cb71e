"""The board's tables, as the Markdown and the page both show them."""

import math
import statistics
from dataclasses import dataclass, replace
from typing import Any

from dnli_bench.board import wording
from dnli_bench.board.own_wording import own_wording
from dnli_bench.board.published import PUBLISHED, TRANSFER_TASKS, papers_best
from dnli_bench.board.rescoring import OVERALL
from dnli_bench.board.tracks import ALL, EXTRA_SOFT_LABELS, OPEN, RANKED, TRACKS
from dnli_bench.metrics.catalogue import METRICS, Metric
from dnli_bench.tasks.catalogue import CHAOS_TASKS, title_of
from dnli_bench.text import counted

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
        return {mark: meaning for (mark, meaning), is_used in zip(wording.MARKS.items(), used, strict=True) if is_used}

    @property
    def axis(self) -> tuple[float, float]:
        """The chart's ends: round numbers that take in zero and every interval."""
        shown = [0.0, *(end for row in self.rows for end in row.figures[0].get("ci") or [row.value or 0.0])]
        return math.floor(min(shown) * 10) / 10, (math.floor(max(shown) * 10) + 1) / 10

    def position(self, value: float) -> str:
        """Return the place of a value on the chart's axis, as a CSS percentage."""
        low, high = self.axis
        return f"{(value - low) / (high - low):.1%}"


def wording_of(board: Board) -> wording.Wording:
    """Return the benchmark's wording, or that of a lab's own board."""
    return own_wording(board) if "about" in board else wording.BENCHMARK_WORDING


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
