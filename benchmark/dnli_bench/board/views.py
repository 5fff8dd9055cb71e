"""The board as tables of text, which the Markdown and the page both show."""

from dataclasses import dataclass
from typing import Any

from dnli_bench.board.ranking import TABLES, main_metric
from dnli_bench.board.rescoring import OVERALL
from dnli_bench.board.tracks import DEV_SOFT_LABELS, EXTRA_SOFT_LABELS, NO_SOFT_LABELS, OPEN, RULES
from dnli_bench.metrics.measuring import LOWER_IS_BETTER, TITLES
from dnli_bench.tasks.catalogue import CHAOS_TASKS, title_of

Board = dict[str, Any]

INTRO = (
    "Every figure is recomputed from the committed predictions, on the test splits. "
    "JSD is the Jensen-Shannon distance; "
    "lower JSD and KL are better. Overall is the mean JSD of the three ChaosNLI tasks."
)
HONESTY = (
    "The gold labels are public. Scores that are too good to be true are flagged, but a blend of gold and model passes "
    "every check, so this board rests on honesty and on runs that others can repeat."
)
LEGEND = (
    "≈ marks an entry that a paired permutation test cannot tell from the best of its table (Holm, 5%). Brackets are "
    "95% bootstrap intervals over items; ± is the standard deviation over runs. Human is the estimate of the paper's "
    "authors, and chance the uniform distribution. Tracks may use: "
    + "; ".join(f"{track}, {rule}" for track, rule in RULES.items())
    + "."
)
PUBLISHED_NOTE = (
    "From Zhou, Nie and Bansal (2022), with RoBERTa-large: JSD / KL / accuracy, and for UNLI Pearson / Spearman. "
    "They are copied from the paper, have no intervals, and take no part in the ranking."
)


@dataclass(frozen=True)
class Cell:
    text: str
    order: float | str = ""
    detail: str = ""


@dataclass(frozen=True)
class Row:
    cells: list[Cell]
    value: float | None
    ci: list[float] | None
    flagged: bool = False


@dataclass(frozen=True)
class View:
    """The chart runs from `low` to `high`; `marks` are the human and chance values on it."""

    task: str
    track: str
    header: list[str]
    rows: list[Row]
    references: list[Row]
    marks: dict[str, float]
    low: float
    high: float

    @property
    def title(self) -> str:
        return f"{task_title(self.task)}: {self.track}"

    def place(self, value: float) -> str:
        return f"{(value - self.low) / (self.high - self.low):.1%}"


def task_title(task: str) -> str:
    return "Overall" if task == OVERALL else title_of(task)


def result_of(entry: dict[str, Any], task: str) -> Any:
    return entry[OVERALL] if task == OVERALL else entry["tasks"].get(task)


def _cell(figure: dict[str, Any], with_best: bool) -> Cell:
    if figure["value"] is None:
        return Cell("-")
    text = f"{figure['value']:.4f}"
    detail = f"[{figure['ci'][0]:.4f}, {figure['ci'][1]:.4f}]" if figure.get("ci") else ""
    if figure.get("sd") is not None:
        text, detail = f"{text} ± {figure['sd']:.4f}", detail + f" best {figure['best']:.4f}" * with_best
    return Cell(text, figure["value"], detail)


def _row(rank: Cell, name: str, metrics: dict[str, Any], runs: Cell, flagged: bool = False) -> Row:
    main = next(iter(metrics.values()))
    cells = [_cell(figure, figure is main) for figure in metrics.values()]
    return Row([rank, Cell(name), *cells, runs], main["value"], main.get("ci"), flagged)


def _entry_row(entry: dict[str, Any], task: str) -> Row:
    result = result_of(entry, task)
    rank = result["rank"]
    place = Cell("-") if rank is None else Cell(f"{rank}" + " ≈" * (result["level_with_best"] and rank > 1), rank)
    return _row(place, entry["name"], result["metrics"], Cell(str(entry["runs"]), entry["runs"]), result["flagged"])


def _view(board: Board, task: str, track: str, entries: list[dict[str, Any]]) -> View:
    reference, sign = board["references"][task], 1 if main_metric(task) in LOWER_IS_BETTER else -1
    rows = sorted(
        (_entry_row(entry, task) for entry in entries), key=lambda row: (row.value is None, sign * (row.value or 0))
    )
    known = {"chance": reference["chance"]}
    if reference["human"]:
        known = {"human": {key: {"value": value} for key, value in reference["human"].items()}, **known}
    references = {kind: _row(Cell(""), kind.capitalize(), metrics, Cell("")) for kind, metrics in known.items()}
    marks = {kind: row.value for kind, row in references.items() if row.value is not None}
    shown = [0.0, *marks.values(), *(end for row in rows for end in row.ci or ())]
    low, high = (-1.0 if min(shown) < 0 else 0.0), (int(max(shown) * 10) + 1) / 10 if sign > 0 else 1.0
    header = ["Rank", "Entry", *(TITLES[key] for key in reference["chance"]), "Runs"]
    return View(task, track, header, rows, list(references.values()), marks, low, high)


def views(board: Board) -> list[View]:
    return [
        _view(board, task, track, entries)
        for task in TABLES
        for track in (DEV_SOFT_LABELS, EXTRA_SOFT_LABELS, NO_SOFT_LABELS, OPEN)
        if (entries := [entry for entry in board["entries"] if entry["track"] == track and result_of(entry, task)])
    ]


def published_tables(board: Board) -> list[tuple[list[str], list[list[str]]]]:
    reported, tables = board["reported"], []
    for tasks in (CHAOS_TASKS, ("pk2019", "unli")):
        rows = [
            [
                method,
                *(" / ".join(f"{v:.4f}" for v in reported[task].get(method, {}).values()) or "-" for task in tasks),
            ]
            for method in reported[tasks[-1]]
        ]
        tables.append((["Method", *map(title_of, tasks)], rows))
    return tables


def entry_facts(entry: dict[str, Any]) -> list[tuple[str, str]]:
    flagged = [title_of(task) for task, result in entry["tasks"].items() if result["flagged"]]
    facts = [
        (
            "Flagged",
            flagged and f"Too good to be true on {', '.join(flagged)}: at or below vote noise, or copies of the gold.",
        ),
        ("Description", entry["description"]),
        ("Authors", ", ".join(entry["authors"])),
        ("Track", f"{entry['track']} (ChaosNLI labels seen: {entry['labels_seen']})"),
        ("Checkpoint", ", ".join(entry["checkpoint"])),
        *(("Training data", source) for source in entry["training_data"]),
        *(("Link", link) for link in entry["links"]),
        ("Command", entry["command"]),
    ]
    return [(term, text) for term, text in facts if text]
