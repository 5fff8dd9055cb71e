"""Showing a `Judgement` in the terminal and as a page. The prose is in the templates."""

from typing import Any, NamedTuple

from dnli_bench.data.task import Task
from dnli_bench.io.messages import one_line, quoted, table_text
from dnli_bench.reports.pages import render
from dnli_bench.scoring.judges import Judgement, JudgeStanding, Standing
from dnli_bench.scoring.scores import Estimate
from dnli_bench.scoring.slices import FEWEST_ITEMS


class _Grid(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{round(value, 3) + 0.0:.3f}"  # adding 0 turns -0 into 0


def _with_interval(estimate: Estimate) -> str:
    return _figure(estimate.value) + (f" [{estimate.ci[0]:.3f}, {estimate.ci[1]:.3f}]" if estimate.ci else "")


def _everyone(result: Judgement) -> list[tuple[str, Standing]]:
    """Return the judges, people and the constant judge, under the names that tables give them."""
    people = [("people", result.people)] if result.people else []
    judges = [(f"{name} (judge)" if name == "people" else name, each) for name, each in result.judges.items()]
    return [*judges, *people, (f"constant ({quoted(result.constant_label, 20)})", result.constant)]


def _overall(result: Judgement) -> _Grid:
    """Return the main table, without the columns that nobody has a figure in."""
    rows = []
    for name, each in _everyone(result):
        test = each.alt_test
        is_marked = isinstance(each, JudgeStanding) and each.level_with_best and len(result.judges) > 1
        unanswered = each.missing + each.unusable if isinstance(each, JudgeStanding) else None
        rows.append(
            {
                "Judge": f"{name} *" if is_marked else name,
                "RMSE": _with_interval(each.rmse) if each.rmse else "-",
                "Agreement": _with_interval(each.agreement),
                "Kappa": _figure(each.kappa),
                "Test": f"{'passes' if test.passes else 'fails'}, {test.wins}/{test.annotators}" if test else "-",
                "Advantage": _figure(test.advantage if test else None),
                "No answer": "-" if unanswered is None else f"{unanswered:,}",
            }
        )
    header = [title for title in rows[0] if any(row[title] != "-" for row in rows)]
    return _Grid(header, [[row[title] for title in header] for row in rows])


def _by_label(result: Judgement) -> _Grid:
    """Return a row for each label and judge, in which people come first, as the measure of the rest."""
    standings = sorted(_everyone(result)[:-1], key=lambda pair: pair[1] is not result.people)
    rows = []
    for label in result.constant.labels:
        for index, (name, each) in enumerate(standings):
            figures = each.labels[label]
            rows.append(["" if index else label, name, f"{figures.share:.1%}", _figure(figures.agreement)])
    return _Grid(["Label", "Judge", "Share", "Agreement"], rows)


def _by_slice(result: Judgement) -> _Grid:
    """Return a row for each slice and judge, with people first."""
    standings = sorted(_everyone(result), key=lambda pair: pair[1] is not result.people)
    rows = []
    for group, size in result.slices.items():
        title = f"{group} ({size:,}{', too small' if size < FEWEST_ITEMS else ''})"
        for index, (name, each) in enumerate(standings):
            rows.append(["" if index else title, name, _with_interval(each.slices[group])])
    return _Grid(["Slice (items)", "Judge", "Agreement"], rows)


def _misses(found: JudgeStanding, text_of: dict[str, str], most: int, width: int) -> _Grid:
    """Return the first `most` items on which people all agree and a judge does not, with texts cut to `width`."""
    rows = []
    for miss in found.misses[:most]:
        text = one_line(text_of[miss.uid])
        shown = f"{text[:width]}…" if len(text) > width else text
        answer = " or ".join(miss.judge) or "(no answer)"
        rows.append([miss.uid, f"{miss.people} ({miss.votes} votes)", answer, shown])
    columns = 4 if any(row[3] for row in rows) else 3
    return _Grid(["Item", "People", "Judge", "Text"][:columns], [row[:columns] for row in rows])


def _values(result: Judgement, task: Task, most_misses: int, text_width: int) -> dict[str, Any]:
    """Return what both templates show."""
    text_of = dict(zip(task.full.uids, map(" | ".join, task.full.texts), strict=True))
    return {
        "result": result,
        "overall": _overall(result),
        "by_label": _by_label(result),
        "by_slice": _by_slice(result),
        "misses": {name: _misses(each, text_of, most_misses, text_width) for name, each in result.judges.items()},
    }


def judgement_text(result: Judgement, task: Task) -> str:
    """Return the verdicts and the tables, for the terminal."""
    return render("judges.txt", table_text=table_text, **_values(result, task, most_misses=3, text_width=60))


def judgement_html(result: Judgement, task: Task, title: str) -> str:
    """Return the verdicts and the tables as one page, which needs no other file."""
    return render("judges.html", title=title, **_values(result, task, most_misses=200, text_width=1000))
