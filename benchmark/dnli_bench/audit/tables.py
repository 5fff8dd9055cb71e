"""An audit's figures as tables of text, for the terminal and the page."""

from dataclasses import dataclass
from typing import Any

from dnli_bench.audit.running import Audit
from dnli_bench.audit.splits import ranks_title

Rows = list[list[str]]

_KINDS = ("single", "multi")


@dataclass(frozen=True)
class Table:
    """The figures of the experiment `key`, as rows of text."""

    key: str
    title: str
    header: list[str]
    rows: Rows

    @property
    def about(self) -> str:
        """A sentence or two on what the columns mean."""
        return _ABOUT[self.key]

    @property
    def name_columns(self) -> int:
        """The number of columns, from the first, that hold names and not figures."""
        return 2 if self.key == "coverage" else 1


def _points_text(value: float, sd: float | None) -> str:
    return f"{value:+z.1f}" + ("" if sd is None else f" ± {sd:.1f}")


def _interval_text(row: dict[str, Any]) -> str:
    return "[{:+.1f}, {:+.1f}]".format(*row["ci"])


def _change_cells(row: dict[str, Any]) -> list[str]:
    return [_points_text(row["difference"], row.get("sd")), _interval_text(row)]


def _coverage_table(found: dict[str, Any]) -> tuple[str, list[str], Rows]:
    pairs = enumerate(zip(found["top_annotators"], found["top_shares"], strict=True), 1)
    title = f"Coverage: {found['examples']:,} examples by {found['annotators']:,} annotators"
    return title, ["Rank", "Annotator", "Share"], [[str(rank), name, f"{share:.1%}"] for rank, (name, share) in pairs]


def _id_feature_table(found: dict[str, Any]) -> tuple[str, list[str], Rows]:
    row = [
        f"{found['without_id']:.1%}",
        f"{found['with_id']:.1%}",
        f"{found['with_shuffled_id']:.1%}",
        *_change_cells(found),
    ]
    return "The annotator's ID as a feature", ["Without", "With", "Shuffled", "Points ± sd", "95% interval"], [row]


def _recognition_table(found: dict[str, Any]) -> tuple[str, list[str], Rows]:
    figures = enumerate(zip(found["f1"], found["ci"], found["chance"], found["shuffled_f1"], strict=True), 1)
    rows = [
        [str(rank), f"{f1:.2f}", f"[{ci[0]:.2f}, {ci[1]:.2f}]", f"{chance:.2f}", f"{shuffled:.2f}"]
        for rank, (f1, ci, chance, shuffled) in figures
    ]
    return "Recognising the writer from the text", ["Rank", "F1", "95% interval", "Guessing", "Shuffled"], rows


def _generalisation_table(found: dict[str, Any]) -> tuple[str, list[str], Rows]:
    rows = []
    for kind in _KINDS:
        for row in found[kind]:
            accuracies = [f"{row[key]:.1%}" for key in ("share", "accuracy", "random_accuracy")]
            rows.append([ranks_title(*row["ranks"]), *accuracies, *_change_cells(row)])
        if mean := found["means"].get(kind):
            rows.append([f"mean of {kind}", "", "", "", *_change_cells(mean)])
    header = ["Held out", "Share", "Accuracy", "Random", "Points ± sd", "95% interval"]
    return "Unseen annotators, against random splits of the same size", header, rows


def _augmentation_table(found: dict[str, Any]) -> tuple[str, list[str], Rows]:
    rows = []
    for kind in _KINDS:
        rows += [[ranks_title(*row["ranks"]), *map(_points_text, row["gain"], row["sd"])] for row in found[kind]]
        if mean := found["means"].get(kind):
            *fewer, most = (_points_text(gain, None) for gain in mean["gain"])
            rows.append([f"all {kind}", *fewer, f"{most} {_interval_text(mean)}"])
    header = ["Held out", *(f"{fraction:.0%} moved" for fraction in found["fractions"])]
    return "Points gained (± sd) when some held-out examples move into training", header, rows


_ABOUT = {
    "coverage": "Share is the part of all examples that a writer wrote.",
    "id_feature": "The accuracy of a model without the writer's ID, with it, and with shuffled IDs. Points are With "
    "minus Without.",
    "recognition": "A model picks out each top writer's examples. Guessing is the F1 of picking at random.",
    "generalisation": "Accuracy is on the held-out writers, and Random on as many examples drawn from everyone. Points "
    "are the first minus the second.",
    "augmentation": "The model is tested on the held-out examples that did not move. A row for all splits of a kind is "
    "the mean over their examples, with its 95% interval.",
}
_TABLES = {
    "coverage": _coverage_table,
    "id_feature": _id_feature_table,
    "recognition": _recognition_table,
    "generalisation": _generalisation_table,
    "augmentation": _augmentation_table,
}


def tables_of(audit: Audit) -> list[Table]:
    """Return a table for each experiment that has figures."""
    tables = [Table(key, *_TABLES[key](found)) for key, found in audit.results.items() if found]
    return [table for table in tables if table.rows]
