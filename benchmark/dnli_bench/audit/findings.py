"""The audit's answer: bias was found or was not, or else the data or the experiments were too few to tell.

Running one audit: the chosen experiments, their findings, and what is known of the files.

The words that an audit uses, explained for the terminal and the page.

An audit's figures as tables of text, for the terminal and the page.

The audit's HTML report: the verdict, the remedy, the findings, and the three figures of the paper.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dnli_bench.audit.dataset import InputFile, Run
from dnli_bench.audit.experiments import EXPERIMENTS, LARGE_EFFECT, Finding, Study, judge
from dnli_bench.audit.recognition import TOP, ranks_title
from dnli_bench.audit.splitting import Overlap, Remedy, overlap_sentence, overlaps, remedy_for, splits_of
from dnli_bench.data import Indices
from dnli_bench.io.messages import listed, shortener
from dnli_bench.reports.charts import Chart, colour, panels
from dnli_bench.reports.pages import render


class Outcome(StrEnum):
    found = "found"
    not_found = "not_found"
    too_little_data = "too_little_data"
    incomplete = "incomplete"


@dataclass(frozen=True)
class _Sought:
    """What an experiment looks for. An all-clear needs data that could have shown an effect of this `size`."""

    size: float
    effect: str
    question: str


# The paper's effects on OpenBookQA are an F1 over 0.5 above guessing, and 10 to 20 points.
_SOUGHT = {
    "recognition": _Sought(
        0.25, "an F1 {:.2f} above that of shuffled writers", "whether the text gives its writer away"
    ),
    "id_feature": _Sought(
        LARGE_EFFECT, "a gain of {:.1f} points from the writer's ID", "whether knowing the writer helps"
    ),
    "generalisation": _Sought(
        LARGE_EFFECT, "a loss of {:.1f} points on unseen writers", "whether unseen writers are harder"
    ),
    "augmentation": _Sought(
        LARGE_EFFECT,
        "a gain of {:.1f} points from seeing some of their examples",
        "whether a few of a writer's examples help",
    ),
}
_HELD_OUT_FOR_ALL_CLEAR = 650
"""With an accuracy near 50%, this many examples by the top five writers show a loss of 10 points four times in five."""


@dataclass(frozen=True)
class Verdict:
    """The outcome in words. `summary` needs no term of the audit's, and `limits` says what the data could have shown.

    `smallest_effects` has each experiment's most sensitive test, or None if the data allowed it no test of any use.
    `examples_needed` is the size at which an all-clear becomes possible, if the data is too little for one.
    """

    outcome: Outcome | None
    headline: str
    summary: str
    limits: str
    smallest_effects: dict[str, float | None]
    not_run: list[str]
    examples_needed: int | None

    @property
    def text(self) -> str:
        return f"{self.summary} {self.limits}".strip()


def _limits_text(smallest: Mapping[str, float | None]) -> str:
    """Return sentences on the smallest effects that the data could show, and on what it could not test."""
    shown = [_SOUGHT[name].effect.format(size) for name, size in smallest.items() if size is not None]
    untested = [_SOUGHT[name].question for name, size in smallest.items() if size is None]
    sentences = []
    if shown:
        sentences.append(f"The smallest effects that this data could have shown: {'; '.join(shown)}.")
    if untested:
        sentences.append(f"The data has too few examples to tell {', or '.join(untested)}.")
    return " ".join(sentences)


def _examples_needed(smallest: Mapping[str, float | None], examples: int, top_share: float) -> int | None:
    """Return the size, rounded up, at which every experiment could show its sought effect, or None if all can now.

    The smallest effect shrinks with the square root of the size. Where there is none to go by, the examples at hand
    are counted for nothing.
    """
    sizes = []
    for name, size in smallest.items():
        if size is None:
            sizes.append(examples + _HELD_OUT_FOR_ALL_CLEAR / top_share)
        elif size > _SOUGHT[name].size:
            sizes.append(examples * (size / _SOUGHT[name].size) ** 2)
    if not sizes:
        return None
    unit: int = 10 ** (len(str(int(max(sizes)))) - 2)
    return math.ceil(max(sizes) / unit) * unit


def reach_verdict(findings: Sequence[Finding], experiments: Sequence[str], examples: int, top_share: float) -> Verdict:
    """Judge the findings of the `experiments` that ran. `top_share` of the examples are the top five writers'."""
    smallest = {
        name: min((f.smallest_effect for f in findings if f.experiment == name and f.smallest_effect), default=None)
        for name in _SOUGHT
        if name in experiments
    }
    not_run = [name for name in _SOUGHT if name not in experiments]
    biased = {finding.experiment for finding in findings if finding.bias}
    needed = None if biased else _examples_needed(smallest, examples, top_share)

    def verdict(outcome: Outcome | None, headline: str, summary: str, limits: str = "") -> Verdict:
        if not_run:
            summary += f" Not run: {listed([f'`{name}` ({_SOUGHT[name].question})' for name in not_run])}."
        return Verdict(outcome, headline, summary, limits, smallest, not_run, needed)

    if not smallest:
        return verdict(None, "Nothing was tested", "No effect was tested.")
    if biased - {"recognition"}:
        return verdict(Outcome.found, "Annotator bias found", "Accuracy depends on who wrote the examples.")
    if biased:
        of_accuracy = {name: size for name, size in smallest.items() if name != "recognition"}
        summary = "At least one writer can be told from the others by their text."
        if of_accuracy:
            summary += " The other experiments did not show that accuracy depends on the writer."
        return verdict(Outcome.found, "Annotator bias found in the text", summary, _limits_text(of_accuracy))
    if needed:
        summary = (
            "Too little data to tell: no bias stands out, but a large one could have been missed. To rule that out "
            f"would take roughly {needed:,} examples in place of these {examples:,}, by the same writers and on new "
            "premises or questions."
        )
        return verdict(Outcome.too_little_data, "Too little data to tell", summary, _limits_text(smallest))
    if not_run:
        summary = "No bias stands out in what was run, but an all-clear takes every experiment."
        return verdict(Outcome.incomplete, "Only some experiments were run", summary, _limits_text(smallest))
    summary = "No sign of annotator bias stands out from the noise. A stronger model may find more."
    return verdict(Outcome.not_found, "No annotator bias found", summary, _limits_text(smallest))


@dataclass(frozen=True)
class Context:
    """What a report says of the files themselves: how they were read, who wrote for two splits, and the remedy."""

    read: str
    overlap: str
    overlaps: list[Overlap]
    remedy: Remedy

    def to_dict(self) -> dict[str, Any]:
        return {"read": self.read, "overlaps": [*map(asdict, self.overlaps)], "remedy": self.remedy.commands}


def context_of(
    files: Sequence[InputFile], read: str, data: Sequence[str], flags: Sequence[str], beside: Path
) -> Context:
    """Return the context of the audited files. `read` says how they were read, and the rest is as for `remedy_for`."""
    parts = splits_of(files)
    shared = overlaps(parts)
    return Context(read, overlap_sentence(parts), shared, remedy_for(files, shared, data, flags, beside))


@dataclass(frozen=True)
class Audit:
    """The result of an audit. `results` has each experiment's figures, or None for one that was not run."""

    data: str
    learner: str
    seed: int
    results: dict[str, Any]
    findings: list[Finding]
    verdict: Verdict
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Return the audit's own part of `audit --format json`. `Context.to_dict` gives the rest."""
        about = {"format": 1, "data": self.data, "learner": self.learner, "seed": self.seed}
        said = {
            "findings": [*map(asdict, self.findings)],
            "verdict": self.verdict.text,
            "outcome": self.verdict.outcome,
            "smallest_effects": self.verdict.smallest_effects,
            "not_run": self.verdict.not_run,
            "examples_needed": self.verdict.examples_needed,
            "notes": self.notes,
        }
        return about | self.results | said


def run_audit(study: Study, chosen: Sequence[str]) -> Audit:
    """Run the chosen experiments, or all if none is chosen, and judge their claims. Coverage is always run."""
    wanted = {"coverage", *(chosen or EXPERIMENTS)}
    results = {name: experiment(study) if name in wanted else None for name, experiment in EXPERIMENTS.items()}
    findings = judge(study.claims)
    top_share = float((study.data.writers < TOP).mean())
    verdict = reach_verdict(findings, list(wanted), len(study.data), top_share)
    return Audit(study.data.name, study.learner.name, study.seed, results, findings, verdict, study.notes)


@dataclass
class _RecordingLearner:
    """A learner that trains nothing, and only keeps the runs that it is asked for."""

    name: str = ""
    runs: list[Run] = field(default_factory=list)

    def predict(self, runs: Sequence[Run], what: str) -> list[Indices]:
        self.runs += runs
        return [np.zeros(len(run.test), dtype=np.intp) for run in runs]


def planned_runs(study: Study, chosen: Sequence[str]) -> list[Run]:
    """Return the trainings that `run_audit` would ask for, without making them."""
    recorder = _RecordingLearner()
    run_audit(replace(study, learner=recorder, notes=[], claims=[]), chosen)
    return recorder.runs


INTRO = (
    "A few people, the annotators or writers, often write most of a data set. Annotator bias means that a model can "
    "learn their habits in place of the task. This audit trains models on the data to look for it."
)

TERMS = {
    "Rank": "A writer's place by number of examples. Rank 1 wrote the most.",
    "Points": "Percentage points of accuracy: from 60% to 63% is 3 points.",
    "Held out, or unseen": "A writer whose examples are tested on, but left out of training. A single-annotator split "
    "holds out one writer, and a multi-annotator split several.",
    "F1": "How well one writer's examples are picked out from the rest, from 0 (never) to 1 (perfectly).",
    "Shuffled": "The same test with the writers' names handed out at random, which shows what luck alone gives.",
    "Clear": "Unlikely to be luck, even among all of the audit's tests. A 95% interval is the range of luck for one "
    "test alone, and ± is the standard deviation (sd) over repeats.",
}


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


_SIZE = (3.9, 2.9)  # inches: small enough that the labels can be read on a phone
_TITLES = {
    ("id_feature", True): "Knowing the writer helps the model",
    ("recognition", True): "The text gives its writer away",
    ("generalisation", True): "The model does worse on some writers that it has not seen",
    ("augmentation", True): "The model learns a writer from a few examples",
    ("generalisation", False): "Not bias: some writers' examples are easier",
}


class _Topic(NamedTuple):
    """The clear findings of one experiment, under a heading. Each of `lines` is a sentence and its explanation."""

    title: str
    bias: bool
    lines: list[tuple[str, str | None]]


def _coverage_charts(found: dict[str, Any]) -> list[Chart]:
    figure, (axes,) = panels(1, *_SIZE)
    axes.plot(np.arange(len(found["shares"]) + 1), np.cumsum([0, *found["shares"]]), color=colour(0), label="This data")
    axes.plot([0, len(found["shares"])], [0, 1], "k--", lw=1, label="Equal shares")
    axes.set(xlabel="Annotators, most prolific first", ylabel="Share of examples covered")
    axes.legend(frameon=False)
    return [Chart("coverage", "How much of the data the most prolific annotators wrote.", figure)]


def _recognition_charts(found: dict[str, Any]) -> list[Chart]:
    figure, (axes,) = panels(1, *_SIZE)
    ranks, (low, high) = np.arange(1, len(found["f1"]) + 1), np.transpose(found["ci"])
    axes.bar(ranks, found["f1"], color=colour(0), label="F1")
    axes.vlines(ranks, low, high, color="black")
    axes.plot(ranks, found["shuffled_f1"], "D", color=colour(4), label="With writers shuffled")
    axes.set(xlabel="Annotator's rank", ylabel="F1", ylim=(0, 1), xticks=ranks)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return [Chart("recognition", "Recognition of the top annotators from their text, with 95% intervals.", figure)]


def _gain_chart(kind: str, rows: list[dict[str, Any]], moved: list[float]) -> Chart:
    figure, (axes,) = panels(1, _SIZE[0], _SIZE[1] + 0.4)
    axes.axhline(0, color="black", lw=1, ls="--")
    for index, row in enumerate(rows):
        spread = [0, *(sd or 0 for sd in row["sd"])]
        label = ranks_title(*row["ranks"])
        axes.errorbar(moved, [0, *row["gain"]], spread, marker="o", capsize=2, color=colour(index), label=label)
    axes.set(xlabel="Their examples moved into training (%)", ylabel="Gain (points)", xticks=moved)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9, handlelength=1, columnspacing=1)
    return Chart("augmentation", f"Gain in the {kind}-annotator splits; mean ± sd over repeats.", figure)


def _augmentation_charts(found: dict[str, Any]) -> list[Chart]:
    moved = [0, *(100 * fraction for fraction in found["fractions"])]
    return [_gain_chart(kind, found[kind], moved) for kind in ("single", "multi") if found[kind]]


def _sensitivity_sentence(finding: Finding) -> str:
    """Return a sentence on the smallest effect that a test could have found."""
    size = finding.smallest_effect
    if size is None:
        return "This test had too few examples to show any effect."
    effect = f"a rise in F1 of {size:.2f}" if finding.experiment == "recognition" else f"{size:.1f} points"
    return f"This test reliably finds {effect} or more."


def _topic_lines(audit: Audit, findings: list[Finding]) -> list[tuple[str, str | None]]:
    """Return the sentence and the explanation of each of one experiment's clear findings.

    Several recognised writers make one sentence, since the table has each one's figures.
    """
    if findings[0].experiment != "recognition" or len(findings) == 1:
        return [(finding.text, finding.explanation) for finding in findings]
    is_clear = [finding.clear for finding in audit.findings if finding.experiment == "recognition"]
    f1, shuffled = (np.array(audit.results["recognition"][key])[is_clear] for key in ("f1", "shuffled_f1"))
    text = (
        f"{len(findings)} of the top {len(is_clear)} annotators can be recognised from their text, with an F1 of "
        f"{f1.min():.2f} to {f1.max():.2f}."
    )
    return [(text, f"With the writers shuffled, it is {shuffled.max():.2f} at most.")]


def audit_page(audit: Audit, context: Context, files: Sequence[str]) -> str:
    """Return the page. Only the commands to run hold the whole paths of the audited `files`."""
    plots = {"coverage": _coverage_charts, "recognition": _recognition_charts, "augmentation": _augmentation_charts}
    charts = [chart for key, plot in plots.items() if audit.results[key] for chart in plot(audit.results[key])]
    clear = []
    for (experiment, bias), title in _TITLES.items():
        findings = [
            each for each in audit.findings if each.clear and (each.experiment, each.bias) == (experiment, bias)
        ]
        if findings:
            clear.append(_Topic(title, bias, _topic_lines(audit, findings)))
    unclear = [finding for finding in audit.findings if not finding.clear]
    return render(
        "audit.html",
        audit=audit,
        context=context,
        glossary={"INTRO": INTRO, "TERMS": TERMS},
        shorten=shortener(files),
        clear=clear,
        unclear=unclear,
        limit_of=_sensitivity_sentence,
        tables=tables_of(audit),
        charts=charts,
    )
