"""The board as tables of text, which the Markdown and the page both show."""

import math
import statistics
from dataclasses import dataclass
from typing import Any

from dnli_bench.board import wording
from dnli_bench.board.published import PUBLISHED, papers_best
from dnli_bench.board.ranking import TABLES, main_metric
from dnli_bench.board.rescoring import OVERALL
from dnli_bench.board.tracks import OPEN, TRACKS
from dnli_bench.metrics.catalogue import METRICS
from dnli_bench.tasks.catalogue import CHAOS_TASKS, title_of
from dnli_bench.text import counted

Board = dict[str, Any]
Figure = dict[str, Any]
"""One metric in results.json: its value and, for an entry, ci, sd and best."""


@dataclass(frozen=True)
class Cell:
    value: float | None
    text: str
    sd: str = ""
    interval: str = ""


@dataclass(frozen=True)
class Row:
    """`kind` is entry, or one of the references: human, paper and chance. `note` says what a reference is."""

    kind: str
    name: str
    figures: list[Figure]
    note: str = ""
    rank: int | None = None
    is_level: bool = False
    runs: int | None = None
    flagged: bool = False
    checkable: bool = False

    @property
    def value(self) -> float | None:
        """Of the main metric."""
        value: float | None = self.figures[0]["value"]
        return value

    @property
    def place(self) -> str:
        if self.rank is None:
            return "–" if self.kind == "entry" else ""
        return f"{self.rank}" + " ≈" * (self.is_level and self.rank > 1)

    @property
    def cells(self) -> list[Cell]:
        return [_cell(figure) for figure in self.figures]


@dataclass(frozen=True)
class Column:
    key: str
    title: str
    lower_is_better: bool


@dataclass(frozen=True)
class View:
    """One table. Its rows are in the order of the main metric, with flagged entries last."""

    task: str
    track: str
    columns: list[Column]
    rows: list[Row]
    left_out: list[str]

    @property
    def title(self) -> str:
        return f"{task_title(self.task)}: {self.track}"

    @property
    def explanation(self) -> dict[str, str]:
        return {task_title(self.task): wording.TASKS[self.task], self.track: wording.TRACKS[self.track]}

    @property
    def absent(self) -> str:
        return f"Left out, for lacking one of the three tasks: {', '.join(self.left_out)}." if self.left_out else ""

    @property
    def entries(self) -> list[Row]:
        return [row for row in self.rows if row.kind == "entry"]

    @property
    def references(self) -> list[Row]:
        return [row for row in self.rows if row.kind != "entry" and row.value is not None]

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
        low, high = self.axis
        return f"{(value - low) / (high - low):.1%}"


@dataclass(frozen=True)
class Standing:
    """The best entry of all ranked tracks among the references, on one task."""

    view: View
    best: Row

    @property
    def rows(self) -> list[Row]:
        return [row for row in self.view.rows if row is self.best or row in self.view.references]

    @property
    def measure(self) -> str:
        where = "mean of the three ChaosNLI tasks" if self.view.task == OVERALL else task_title(self.view.task)
        if self.view.columns[0].lower_is_better:
            return f"Distance from people's votes (JSD, {where}). Lower is better."
        return f"Correlation with people's judgements (Pearson, {where}). Higher is better."

    def length(self, row: Row) -> str:
        return f"{max(row.value or 0, 0) / max(0.01, *(other.value or 0 for other in self.rows)):.1%}"


def task_title(task: str) -> str:
    return "Overall" if task == OVERALL else title_of(task)


def _result(entry: dict[str, Any], task: str) -> Any:
    return entry[OVERALL] if task == OVERALL else entry["tasks"].get(task)


def _flagged_on(entry: dict[str, Any]) -> list[str]:
    return [title_of(task) for task, result in entry["tasks"].items() if result["flagged"]]


def _cell(figure: Figure) -> Cell:
    if figure["value"] is None:
        return Cell(None, "–")
    return Cell(
        figure["value"],
        f"{figure['value']:.4f}",
        "" if figure.get("sd") is None else f"± {figure['sd']:.4f}",
        f"[{figure['ci'][0]:.4f}, {figure['ci'][1]:.4f}]" if figure.get("ci") else "",
    )


def _entry_row(entry: dict[str, Any], task: str) -> Row:
    result = _result(entry, task)
    return Row(
        "entry",
        entry["name"],
        list(result["metrics"].values()),
        rank=result["rank"],
        is_level=result["level_with_best"],
        runs=entry["runs"],
        flagged=bool(_flagged_on(entry)),
        checkable=entry["checkable"],
    )


def _paper_row(task: str, track: str) -> Row:
    tasks = CHAOS_TASKS if task == OVERALL else (task,)
    methods = {each: papers_best(each, track) for each in tasks}
    rows = [PUBLISHED[each][method] for each, method in methods.items()]
    keys = ["jsd"] if task == OVERALL else list(rows[0])
    figures = [{"value": round(statistics.mean(row[key] for row in rows), 4)} for key in keys]
    return Row("paper", "The paper's best", figures, "; ".join(dict.fromkeys(methods.values())))


def _view(board: Board, task: str, track: str) -> View:
    reference, sign = board["references"][task], 1 if METRICS[main_metric(task)].lower_is_better else -1
    entries = [entry for entry in board["entries"] if entry["track"] == track]
    rows = [_entry_row(entry, task) for entry in entries if _result(entry, task)]
    if human := reference["human"]:
        rows.append(Row("human", "Human", [{"value": value} for value in human.values()], "the paper's estimate"))
    rows += [_paper_row(task, track), Row("chance", "Chance", list(reference["chance"].values()), "an even split")]
    rows.sort(key=lambda row: (row.flagged, row.value is None, sign * (row.value or 0)))
    columns = [Column(key, METRICS[key].title, METRICS[key].lower_is_better) for key in reference["chance"]]
    left_out = [entry["name"] for entry in entries if task == OVERALL and not entry[OVERALL]]
    return View(task, track, columns, rows, left_out)


def views(board: Board) -> list[View]:
    """Every track's table, even if empty, for each task that has an entry. The widest ranked track is first."""
    tracks = [*(track for track in reversed(TRACKS) if track != OPEN), OPEN]
    return [_view(board, task, track) for task in TABLES if task in board["references"] for track in tracks]


def standing(tables: list[View]) -> Standing | None:
    """On the first task that has a ranked entry."""
    leaders = [Standing(view, row) for view in tables if view.track != OPEN for row in view.entries if row.rank == 1]
    if not leaders:
        return None
    sign = 1 if leaders[0].view.columns[0].lower_is_better else -1
    rivals = [leader for leader in leaders if leader.view.task == leaders[0].view.task]
    return min(rivals, key=lambda leader: sign * (leader.best.value or 0))


def published_tables(board: Board) -> list[tuple[list[str], list[list[str]]]]:
    reported, tables = board["reported"], []
    for tasks in (CHAOS_TASKS, ("pk2019", "unli")):
        rows = [
            [
                method,
                *(" / ".join(f"{v:.4f}" for v in reported[task].get(method, {}).values()) or "–" for task in tasks),
            ]
            for method in reported[tasks[-1]]
        ]
        tables.append((["Method", *map(title_of, tasks)], rows))
    return tables


def entry_facts(entry: dict[str, Any]) -> list[tuple[str, str]]:
    flagged = ", ".join(_flagged_on(entry))
    verify = f"Yes: dnli-bench verify submissions/{entry['name']}"
    facts = [
        ("Flagged", flagged and f"Too good to be true on {flagged}: at or below vote noise, or copies of the gold."),
        ("Description", entry["description"]),
        ("Authors", ", ".join(entry["authors"])),
        ("Track", f"{entry['track']} (ChaosNLI labels seen: {entry['labels_seen']})"),
        ("Checkable", verify if entry["checkable"] else f"No. {entry['obstacle']}"),
        *(("Checkpoint", checkpoint) for checkpoint in entry["checkpoint"]),
        *(("Training data", source) for source in entry["training_data"]),
        *(("Link", link) for link in entry["links"]),
        ("Command", entry["command"]),
        ("Cost", entry["core_minutes"] and f"About {counted(round(entry['core_minutes']), 'core-minute')}"),
    ]
    return [(term, text) for term, text in facts if text]
