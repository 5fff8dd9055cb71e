"""An entry's details, as the Markdown and the page both show them."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from dnli_bench.board.own_wording import task_flags
from dnli_bench.board.views import Board, Cell, EntryData, cell_of, millions, task_title, wording_of
from dnli_bench.metrics.catalogue import METRICS
from dnli_bench.text import counted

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
