"""An audit's figures as tables of text, for the terminal and the page."""

from dataclasses import dataclass
from typing import Any

from dnli_bench.audit.running import Audit

Rows = list[list[str]]


@dataclass(frozen=True)
class Table:
    key: str
    title: str
    header: list[str]
    rows: Rows

    @property
    def prose(self) -> int:
        """How many columns, from the first, hold names and not figures."""
        return 2 if self.key == "coverage" else 1


def ranks_title(split: dict[str, Any]) -> str:
    first, last = split["ranks"]
    return f"rank {first}" if first == last else f"ranks {first}–{last}"


def _points(value: float, sd: float | None) -> str:
    return f"{value:+.1f}" + ("" if sd is None else f" ± {sd:.1f}")


def _change(row: dict[str, Any]) -> list[str]:
    return [_points(row["difference"], row["sd"]), f"[{row['ci'][0]:+.1f}, {row['ci'][1]:+.1f}]"]


def _coverage(found: dict[str, Any]) -> tuple[str, list[str], Rows]:
    pairs = enumerate(zip(found["top_annotators"], found["top_shares"], strict=True), 1)
    title = f"Coverage: {found['examples']:,} examples by {found['annotators']:,} annotators"
    return title, ["Rank", "Annotator", "Share"], [[str(rank), name, f"{share:.1%}"] for rank, (name, share) in pairs]


def _id_feature(found: dict[str, Any]) -> tuple[str, list[str], Rows]:
    row = [f"{found['without_id']:.1%}", f"{found['with_id']:.1%}", f"{found['with_shuffled_id']:.1%}", *_change(found)]
    return "The annotator's ID as a feature", ["Without", "With", "Shuffled", "Points ± sd", "95% interval"], [row]


def _recognition(found: dict[str, Any]) -> tuple[str, list[str], Rows]:
    figures = enumerate(zip(found["f1"], found["ci"], found["chance"], found["shuffled_f1"], strict=True), 1)
    rows = [
        [str(rank), f"{f1:.2f}", f"[{ci[0]:.2f}, {ci[1]:.2f}]", f"{chance:.2f}", f"{shuffled:.2f}"]
        for rank, (f1, ci, chance, shuffled) in figures
    ]
    return "Recognising the writer from the text", ["Rank", "F1", "95% interval", "Guessing", "Shuffled"], rows


def _generalisation(found: dict[str, Any]) -> tuple[str, list[str], Rows]:
    rows = [
        [
            ranks_title(row),
            f"{row['share']:.1%}",
            f"{row['accuracy']:.1%}",
            f"{row['random_accuracy']:.1%}",
            *_change(row),
        ]
        for row in found["single"] + found["multi"]
    ]
    header = ["Held out", "Share", "Accuracy", "Random", "Points ± sd", "95% interval"]
    return "Unseen annotators, against random splits of the same size", header, rows


def _augmentation(found: dict[str, Any]) -> tuple[str, list[str], Rows]:
    rows = [[ranks_title(row), *map(_points, row["gain"], row["sd"])] for row in found["single"] + found["multi"]]
    header = ["Held out", *(f"{fraction:.0%} moved" for fraction in found["fractions"])]
    return "Points gained (± sd) when some held-out examples move into training", header, rows


_TABLES = {
    "coverage": _coverage,
    "id_feature": _id_feature,
    "recognition": _recognition,
    "generalisation": _generalisation,
    "augmentation": _augmentation,
}


def tables_of(audit: Audit) -> list[Table]:
    tables = [Table(key, *_TABLES[key](found)) for key, found in audit.results.items() if found]
    return [table for table in tables if table.rows]
