"""`dnli-bench annotators`. The prose of the terminal and of the page is in the templates."""

import math
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from dnli_bench.cli import options as opt
from dnli_bench.crowd import study as crowd_study
from dnli_bench.crowd.figures import FEWEST_ITEMS
from dnli_bench.io.errors import UsageError
from dnli_bench.io.files import check_writable, write_files
from dnli_bench.io.messages import csv_table, note, print_json, say, table_text, warn
from dnli_bench.reports.pages import render

EXAMPLES = {
    "annotators": (
        "annotators --gold votes.csv --html annotators.html --aggregate labels.csv",
        "annotators --gold votes.csv --about people.csv --by gender",
    )
}


def _values(study: crowd_study.AnnotatorStudy, title: str) -> dict[str, Any]:
    """Return what both templates are filled with. `people` has the flagged first, and then the least agreeing."""

    def concern(pair: tuple[str, crowd_study.Annotator]) -> tuple[bool, bool, float, str]:
        name, each = pair
        if each.flag:
            return False, False, -each.votes, name
        above_blind = round((each.agreement.value or 0) - (each.expected or 0), 9)
        return True, each.shared < FEWEST_ITEMS, above_blind, name

    return {
        "study": study,
        "title": title,
        "people": sorted(study.annotators.items(), key=concern),
        "verdicts": Counter(each.verdict for each in study.annotators.values()),
        "fewest": FEWEST_ITEMS,
        "log10": math.log10,
        "table_text": table_text,
    }


@opt.with_groups
def annotators(
    gold: opt.GoldOptions,
    task: opt.Tasks = None,
    about: Annotated[
        str | None, typer.Option("--about", metavar="FILE", help="A table with a row for each annotator.")
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option("--by", metavar="FIELD", help="Compare groups by a field of --about or of the gold. Repeatable."),
    ] = None,
    aggregate: Annotated[
        Path | None,
        typer.Option("--aggregate", metavar="FILE", help="Write each item's majority and Dawid-Skene label as CSV."),
    ] = None,
    html: Annotated[
        Path | None, typer.Option("--html", metavar="FILE", help="Write a page with every annotator, and plots.")
    ] = None,
    format: Annotated[Literal["table", "json"], typer.Option("--format", help="JSON holds every figure.")] = "table",
) -> None:
    """Show who voted how: careless voters, camps that see things differently, and differences between groups.

    The gold must say who cast each vote. For those who wrote the items, see `audit`.
    """
    if aggregate and html and aggregate.resolve() == html.resolve():
        raise UsageError("--aggregate and --html name the same file. Give each its own.")
    for output in filter(None, (aggregate, html)):
        check_writable(output, inputs=[about] if about else [])
    loader = gold.load(task, scores=False)
    if len(loader.asked) != 1:
        raise UsageError("Give one set of votes: --gold FILE, or --task with a task file.")
    chosen = loader.task(loader.asked[0])
    study = crowd_study.annotators(chosen, about, by)
    values, contents = _values(study, gold.title or chosen.title), {}
    if aggregate:
        rows = study.aggregate()
        contents[aggregate] = csv_table(list(rows[0]), (list(row.values()) for row in rows))
    if html:
        contents[html] = render("annotators.html", **values)
    write_files(contents)
    if format == "json":
        print_json(study.to_dict())
    else:
        say(render("annotators.txt", **values), end="")
    warn(chosen.warnings)
    for output in contents:
        note(f"Wrote {output}")
