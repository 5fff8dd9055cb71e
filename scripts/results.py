"""Regenerate the paper's analyses: the tables and plot of docs/results.md.

Figures come from the maintainers' entries, by name, so no other entry changes them. The curves over MC dropout's passes
take about an hour, so their points are kept in docs/passes.json: delete that file to compute them again. Arguments name
the tables to refresh, or "curves", and the default is all.
"""

import itertools
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from headline import fill_tables

from dnli_baselines import Fitting, MCDropout, Recalibration, Training
from dnli_baselines.models.function import saved_runs
from dnli_bench.board.ranking import Measures
from dnli_bench.cli.baseline import Point, curve_points, draw_curves, growing_ensembles
from dnli_bench.data import Floats
from dnli_bench.data.built_in import CHAOS_TASKS, title_of
from dnli_bench.io.files import write_file
from dnli_bench.io.messages import csv_table, markdown_table, warn
from dnli_bench.metrics.catalogue import HEADLINE, METRICS, mean_of
from dnli_bench.metrics.statistics import interval
from dnli_bench.predictions.rows import ReadOptions
from dnli_bench.predictions.systems import TaskLoader, open_submission, run_files
from dnli_bench.predictions.writing import whole_task
from dnli_bench.reports.figures import PUBLISHED
from dnli_bench.scoring.scores import estimate, measure_task

ROOT = Path(__file__).resolve().parent.parent
ENTRIES = ROOT / "submissions"
GOLD = TaskLoader([])
S, M, ALPHA = CHAOS_TASKS
PASSES_FILE = ROOT / "docs/passes.json"
SOFTMAX, MC, ENSEMBLE, RECAL = "Softmax, mean of 10 seeds", "MC dropout", "Deep ensemble", "Re-calibration"
ABLATIONS: dict[str, dict[str, Any]] = {
    "100 dev items": {},
    "10 dev items": {"dev_size": 10},
    "majority labels": {"hard_labels": True},
    "oracle": {"oracle": True},
}
PAPER_ABLATIONS = {"10 dev items": {"jsd": 0.1962, "kl": 0.1940}, "majority labels": {"jsd": 0.2347, "kl": 0.3704}}
AS_GOOD_WITHIN = 0.01


def run_probs(entry: str, task: str) -> list[Floats]:
    """Return each run's probabilities for all the items of a task."""
    return [
        open_submission(path, replace(GOLD, asked=[task]), "test", ReadOptions()).tasks[task].probs
        for path in run_files(ENTRIES / entry)
    ]


def measured(task: str, probs: Floats) -> Measures:
    """Score probabilities for all the items of a task on its test split."""
    return measure_task(whole_task(GOLD.task(task), probs), "test")


@cache
def entry_scores(name: str, task: str) -> Measures:
    """Return an entry's headline scores on a task, as the mean over its runs."""
    runs = [measured(task, probs) for probs in run_probs(name, task)]
    return {key: mean_of([run[key] for run in runs]) for key in HEADLINE if key in runs[0]}


@cache
def recalibrated(task: str, **options: Any) -> tuple[Measures, float]:
    """Re-calibrate roberta-large-mnli's softmax entry with `Fitting` options. Return scores and temperature."""
    run = Recalibration(run_files(ENTRIES / "large-softmax")[0], fitting=Fitting(**options)).fit(GOLD.task(task)).run()
    probs = open_submission(run, replace(GOLD, asked=[task]), "test", ReadOptions()).tasks[task].probs
    return measured(task, probs), run.meta["tasks"][task]["fitted"]["temperature"]


def our_figures(measures: Measures) -> str:
    """Write scores as a table's cell: JSD / KL / accuracy, or Pearson / Spearman."""
    return " / ".join(f"{measures[key].value:.4f}" for key in HEADLINE if key in measures)


def papers_scores(task: str, method: str) -> dict[str, float]:
    """Return what the paper reports for a method on a task."""
    return PAPER_ABLATIONS.get(method) or PUBLISHED[task][method]


def papers_figures(values: dict[str, float]) -> str:
    """Write the paper's scores as a table's cell."""
    return " / ".join(f"{value:.4f}" for value in values.values())


def reproduction() -> str:
    """Return the table that sets roberta-large-mnli beside the paper's model on ChaosNLI-M."""
    rows = []
    for method, name in ((SOFTMAX, "large-softmax"), (MC, "large-mc-dropout"), (RECAL, "large-recalibration")):
        ours, theirs = entry_scores(name, M), papers_scores(M, method)
        gap = f"{ours['jsd'].value - theirs['jsd']:+.4f}"
        cells = [papers_figures(theirs), our_figures(ours), str(estimate(ours["jsd"])), gap]
        rows.append([method.partition(",")[0], *cells])
    return markdown_table(["ChaosNLI-M", "Paper", "roberta-large-mnli", "Its JSD, with interval", "JSD gap"], rows)


def verdict(low: float, high: float, least: float, most: float) -> str:
    """Say whether the interval from `low` to `high` lies between `least` and `most`, outside them, or across."""
    if least < low and high < most:
        return "yes"
    return "no" if high < least or most < low else "unclear"


@dataclass(frozen=True)
class Claim:
    """A claim that `after` differs from `before` as the paper's two `methods` do or, if `is_as_good`, hardly at all."""

    text: str
    setup: str
    task: str
    metric: str
    methods: tuple[str, str]
    before: Measures
    after: Measures
    is_as_good: bool = False

    def row(self) -> list[str]:
        """Return the claim's row of the table."""
        their_before, their_after = (papers_scores(self.task, method)[self.metric] for method in self.methods)
        theirs = their_after - their_before
        before, after = self.before[self.metric], self.after[self.metric]
        low, high = interval(after.replicates - before.replicates) or (-np.inf, np.inf)
        if self.is_as_good:
            holds = verdict(low, high, -AS_GOOD_WITHIN, AS_GOOD_WITHIN)
        elif theirs > 0:
            holds = verdict(low, high, 0, np.inf)
        else:
            holds = verdict(low, high, -np.inf, 0)
        ours = f"{after.value - before.value:+.4f} [{low:+.4f}, {high:+.4f}]"
        return [
            self.text,
            f"{self.setup}, {title_of(self.task)}",
            METRICS[self.metric].title,
            f"{theirs:+.4f}",
            ours,
            holds,
        ]


def claims() -> str:
    """Test each of the paper's claims on our entries, write docs/claims.csv, and return the table that sums it up."""
    found: list[Claim] = []

    def add(
        text: str,
        methods: tuple[str, str],
        names: tuple[str, str],
        setups: Sequence[tuple[str, str]],
        metric: str = "jsd",
    ) -> None:
        """Add a claim about the entries SETUP-NAME for each set-up and task. `methods` are the paper's names."""
        for setup, task in setups:
            before, after = (entry_scores(f"{setup}-{name}", task) for name in names)
            found.append(Claim(text, setup, task, metric, methods, before, after))

    minilm, base = [("minilm", S), ("minilm", M)], ("base", ALPHA)
    alpha, large = [base, ("minilm", ALPHA)], [("large", M), ("large", "pk2019")]
    trained = [*minilm, *alpha]
    add("MC dropout beats softmax", (SOFTMAX, MC), ("softmax", "mc-dropout"), [*large, *trained])
    add("MC dropout beats softmax", (SOFTMAX, MC), ("softmax", "mc-dropout"), [("large", "unli")], "pearson")
    add("An ensemble beats its members", (SOFTMAX, ENSEMBLE), ("softmax-seeds", "deep-ensemble"), trained)
    add("MC dropout beats the ensemble", (ENSEMBLE, MC), ("deep-ensemble", "mc-dropout"), trained)
    recalibrating = (SOFTMAX, RECAL), ("softmax", "recalibration")
    add("Re-calibration beats softmax", *recalibrating, [("large", S), ("large", M), *alpha])
    add("Re-calibration beats MC dropout", (MC, RECAL), ("mc-dropout", "recalibration"), [("large", M), base])
    tuned = (MC, "MC dropout, tuned rate"), ("mc-dropout", "mc-dropout-tuned")
    add("A tuned dropout rate lowers KL", *tuned, minilm, "kl")
    add("A tuned dropout rate costs accuracy", *tuned, minilm, "accuracy")
    add("The student beats its teacher", (RECAL, "Distillation"), ("recalibration", "distillation"), trained)
    for task, metric in (("unli", "pearson"), ("pk2019", "jsd")):
        names = ("softmax", "recalibration")
        add("A temperature transfers", (SOFTMAX, "Re-calibration on M"), names, [("large", task)], metric)
    for text, ablation, method, is_as_good in (
        ("100 dev items are as good as the oracle", "oracle", "Re-calibration, oracle", True),
        ("10 dev items are nearly as good as 100", "10 dev items", "10 dev items", True),
        ("Majority labels are worse than votes", "majority labels", "majority labels", False),
    ):
        pair = recalibrated(M)[0], recalibrated(M, **ABLATIONS[ablation])[0]
        found.append(Claim(text, "large", M, "kl", (RECAL, method), *pair, is_as_good))
    rows = [claim.row() for claim in found]
    write_file(ROOT / "docs/claims.csv", csv_table(["Claim", "Our set-up", "Metric", "Paper", "Ours", "Holds"], rows))
    summary = []
    for text, group in itertools.groupby(rows, key=lambda row: row[0]):
        verdicts = [(row[1], row[-1]) for row in group]
        others = [f"{'fails' if holds == 'no' else holds} with {setup}" for setup, holds in verdicts if holds != "yes"]
        summary.append([text, f"{len(verdicts) - len(others)} of {len(verdicts)}", "; ".join(others)])
    return markdown_table(["Claim", "Holds in", "Otherwise"], summary)


def ablations() -> str:
    """Return the table of re-calibration with fewer or other votes to fit on."""
    rows = []
    for (name, options), method in zip(
        ABLATIONS.items(), (RECAL, *PAPER_ABLATIONS, "Re-calibration, oracle"), strict=True
    ):
        cells = [f"{our_figures(found)} (T {t:.2f})" for found, t in (recalibrated(task, **options) for task in (S, M))]
        rows.append([name, *cells, papers_figures(papers_scores(M, method))])
    return markdown_table(["Fitted on", "ChaosNLI-S", "ChaosNLI-M", "Paper, ChaosNLI-M"], rows)


def transfer() -> str:
    """Return the table of the paper's methods on the two tasks that have no dev split."""
    tasks = ("unli", "pk2019")
    scores: dict[str, list[Measures]] = {
        SOFTMAX: [entry_scores("large-softmax", task) for task in tasks],
        MC: [entry_scores("large-mc-dropout", task) for task in tasks],
        "Re-calibration on S": [recalibrated(task, calibrate_on=S)[0] for task in tasks],
        "Re-calibration on M": [recalibrated(task, calibrate_on=M)[0] for task in tasks],
    }
    rows = []
    for method, ours in scores.items():
        row = [method.partition(",")[0]]
        for task, measures in zip(tasks, ours, strict=True):
            row += [our_figures(measures), papers_figures(papers_scores(task, method))]
        rows.append(row)
    trained, theirs = entry_scores("best", "unli"), papers_scores("unli", "Trained on UNLI")
    rows.append(["Trained on UNLI", our_figures(trained), papers_figures(theirs), "", ""])
    return markdown_table(["Method", "UNLI", "Paper", "PK2019", "Paper"], rows)


def points_over_passes() -> list[Point]:
    """Return the scores of MC dropout with 1 to 10 passes, and compute them first if they are not kept."""
    if not PASSES_FILE.exists():
        base = Training(recipe=ENTRIES / "base-softmax-seeds/recipe.toml")
        points = []
        for tasks, training in (([S, M], Training()), ([ALPHA], base)):
            methods = [MCDropout(passes=k, training=training) for k in range(1, 11)]
            points += curve_points("MC dropout", methods, replace(GOLD, asked=tasks), "test", warn)
        write_file(PASSES_FILE, json.dumps(points, indent=1) + "\n")
    kept: list[Point] = json.loads(PASSES_FILE.read_text(encoding="utf-8"))
    return kept


def draw_k_curves() -> None:
    """Write the plot of scores by the number of passes or members."""
    points = points_over_passes()
    for tasks, name in (([S, M], "minilm-softmax-seeds"), ([ALPHA], "base-softmax-seeds")):
        gold = replace(GOLD, asked=tasks)
        members = saved_runs([str(ENTRIES / name)], gold, ReadOptions())
        points += curve_points("Ensemble", growing_ensembles(members), gold, "test", warn)
    points = [Point({**point, "task": title_of(point["task"])}) for point in points]
    write_file(ROOT / "docs/k-curves.png", draw_curves(points).saved("png"))


if __name__ == "__main__":
    makers = (reproduction, claims, ablations, transfer)
    chosen = sys.argv[1:] or [make.__name__ for make in makers]
    fill_tables(ROOT / "docs/results.md", {make.__name__: make for make in makers if make.__name__ in chosen})
    if not sys.argv[1:] or "curves" in chosen:
        draw_k_curves()
