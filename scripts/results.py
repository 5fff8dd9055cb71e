"""Regenerate the paper's analyses: the tables and plot of docs/results.md.

Figures come from the maintainers' entries, by name, so no other entry changes them. The MC dropout curves come from the
logits cache; what it lacks is computed. Arguments name the tables to refresh; the default is all.
"""

import itertools
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from headline import fill

from dnli_baselines import Fitting, Recalibration
from dnli_baselines.dev_votes import items_of
from dnli_baselines.engine.checkpoint import find_checkpoint
from dnli_baselines.engine.settings import EngineSettings, Sampling
from dnli_baselines.models.classifier import Classifier
from dnli_baselines.models.model import log_mean, logarithm
from dnli_bench.arrays import Floats
from dnli_bench.board.entry import read_entry
from dnli_bench.board.published import PUBLISHED, papers_best
from dnli_bench.board.rescoring import Measures
from dnli_bench.charts import Chart, colour, panels
from dnli_bench.files import write_file
from dnli_bench.metrics.catalogue import HEADLINE, METRICS
from dnli_bench.metrics.measuring import mean_of
from dnli_bench.metrics.resampling import interval
from dnli_bench.predictions.options import ReadOptions
from dnli_bench.predictions.submission import TaskLoader, open_submission
from dnli_bench.predictions.writing import whole_task
from dnli_bench.scoring import estimate, measure_task
from dnli_bench.tasks.catalogue import CHAOS_TASKS, title_of
from dnli_bench.text import markdown_table

ROOT = Path(__file__).resolve().parent.parent
GOLD = TaskLoader([])
S, M, ALPHA = CHAOS_TASKS
MINILM = "cross-encoder/nli-MiniLM2-L6-H768"
SOFTMAX, MC, ENSEMBLE, RECAL = "Softmax, mean of 10 seeds", "MC dropout", "Deep ensemble", "Re-calibration"
ABLATIONS: dict[str, dict[str, Any]] = {
    "100 dev items": {},
    "10 dev items": {"dev_size": 10},
    "majority labels": {"hard_labels": True},
    "oracle": {"oracle": True},
}
PAPER_ABLATIONS = {"10 dev items": {"jsd": 0.1962, "kl": 0.1940}, "majority labels": {"jsd": 0.2347, "kl": 0.3704}}
STRONGEST: dict[str, dict[str, tuple[str, ...]]] = {
    "Distillation": {
        "deberta-large-flan": CHAOS_TASKS,
        "public-stack": (S, M),
        "alpha-stack": (ALPHA,),
        "deberta-large-alpha-12": (ALPHA,),
        "deberta-large-alpha": (ALPHA,),
    },
    MC: {"no-votes": CHAOS_TASKS, "six-checkpoints": (S, M), "deberta-large-alpha-single": (ALPHA,)},
}
BEYOND_CHAOSNLI = ("base", "deberta-large-flan", "two-stacks", "no-votes")
CLOSE = 0.01


def run_files(entry: str) -> list[Path]:
    return sorted((ROOT / "submissions" / entry / "runs").glob("*.jsonl"))


def run_probs(entry: str, task: str) -> list[Floats]:
    return [
        open_submission(path, replace(GOLD, asked=[task]), "test", ReadOptions()).tasks[task].probs
        for path in run_files(entry)
    ]


def measured(task: str, probs: Floats) -> Measures:
    return measure_task(whole_task(GOLD.task(task), probs), "test")


@cache
def entry(name: str, task: str) -> Measures:
    runs = [measured(task, probs) for probs in run_probs(name, task)]
    return {key: mean_of([run[key] for run in runs]) for key in HEADLINE if key in runs[0]}


@cache
def recalibrated(task: str, **options: Any) -> tuple[Measures, float]:
    """`baseline recalibration --from` on roberta-large-mnli's committed softmax run."""
    run = Recalibration(run_files("large-softmax")[0], fitting=Fitting(**options)).fit(GOLD.task(task)).run()
    probs = open_submission(run, replace(GOLD, asked=[task]), "test", ReadOptions()).tasks[task].probs
    return measured(task, probs), run.meta["tasks"][task]["fitted"]["temperature"]


def figures(measures: Measures) -> str:
    return " / ".join(f"{measures[key].value:.4f}" for key in HEADLINE if key in measures)


def paper(task: str, method: str) -> dict[str, float]:
    return PAPER_ABLATIONS.get(method) or PUBLISHED[task][method]


def quoted_figures(values: dict[str, float]) -> str:
    return " / ".join(f"{value:.4f}" for value in values.values())


def reproduction() -> str:
    rows = []
    for method, name in ((SOFTMAX, "large-softmax"), (MC, "large-mc-dropout"), (RECAL, "large-recalibration")):
        ours, theirs = entry(name, M), paper(M, method)
        gap = f"{ours['jsd'].value - theirs['jsd']:+.4f}"
        rows.append([method.partition(",")[0], quoted_figures(theirs), figures(ours), str(estimate(ours["jsd"])), gap])
    return markdown_table(["ChaosNLI-M", "Paper", "roberta-large-mnli", "Its JSD, with interval", "JSD gap"], rows)


@dataclass(frozen=True)
class Claim:
    """That `after` differs from `before` as in the paper or, if `is_close`, by less than CLOSE."""

    text: str
    setup: str
    task: str
    metric: str
    methods: tuple[str, str]
    before: Measures
    after: Measures
    is_close: bool = False

    def row(self) -> list[str]:
        theirs = paper(self.task, self.methods[1])[self.metric] - paper(self.task, self.methods[0])[self.metric]
        before, after = self.before[self.metric], self.after[self.metric]
        low, high = interval(after.replicates - before.replicates) or (-np.inf, np.inf)
        if self.is_close:
            holds = "yes" if max(-low, high) < CLOSE else "no" if max(low, -high) > CLOSE else "unclear"
        else:
            holds = "unclear" if low <= 0 <= high else "yes" if low * theirs > 0 else "no"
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
    found: list[Claim] = []

    def add(
        text: str,
        methods: tuple[str, str],
        names: tuple[str, str],
        setups: Sequence[tuple[str, str]],
        metric: str = "jsd",
    ) -> None:
        for setup, task in setups:
            before, after = (entry(f"{setup}-{name}", task) for name in names)
            found.append(Claim(text, setup, task, metric, methods, before, after))

    minilm, base = [("minilm", S), ("minilm", M)], ("base", ALPHA)
    alpha, large = [base, ("minilm", ALPHA)], [("large", M), ("large", "pk2019")]
    trained = [*minilm, *alpha]
    add("MC dropout beats softmax", (SOFTMAX, MC), ("softmax", "mc-dropout"), [*large, *trained])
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
    for text, ablation, method, is_close in (
        ("100 dev items are as good as the oracle", "oracle", "Re-calibration, oracle", True),
        ("10 dev items are nearly as good as 100", "10 dev items", "10 dev items", True),
        ("Majority labels are worse than votes", "majority labels", "majority labels", False),
    ):
        pair = recalibrated(M)[0], recalibrated(M, **ABLATIONS[ablation])[0]
        found.append(Claim(text, "large", M, "kl", (RECAL, method), *pair, is_close))
    return markdown_table(["Claim", "Our set-up", "Metric", "Paper", "Ours", "Holds"], [claim.row() for claim in found])


def ablations() -> str:
    rows = []
    for (name, options), method in zip(
        ABLATIONS.items(), (RECAL, *PAPER_ABLATIONS, "Re-calibration, oracle"), strict=True
    ):
        cells = [f"{figures(found)} (T {t:.2f})" for found, t in (recalibrated(task, **options) for task in (S, M))]
        rows.append([name, *cells, quoted_figures(paper(M, method))])
    return markdown_table(["Fitted on", "ChaosNLI-S", "ChaosNLI-M", "Paper, ChaosNLI-M"], rows)


def transfer() -> str:
    tasks = ("unli", "pk2019")
    systems = {
        SOFTMAX: [figures(entry("large-softmax", task)) for task in tasks],
        MC: ["not run", figures(entry("large-mc-dropout", "pk2019"))],
        **{
            f"Re-calibration on {n}": [figures(recalibrated(t, calibrate_on=s)[0]) for t in tasks]
            for n, s in (("S", S), ("M", M))
        },
    }
    rows = [
        [
            method.partition(",")[0],
            *(
                cell
                for task, ours in zip(tasks, cells, strict=True)
                for cell in (ours, quoted_figures(paper(task, method)))
            ),
        ]
        for method, cells in systems.items()
    ]
    return markdown_table(["Method", "UNLI", "Paper", "PK2019", "Paper"], rows)


def curves() -> str:
    """Also writes the plot."""
    model, samples = Classifier(find_checkpoint(MINILM), EngineSettings()), {}
    for task in (S, M):
        passes = model.passes(items_of(GOLD.task(task), GOLD.task(task).rows("full")), Sampling(10, 0))
        samples[f"MC dropout, {title_of(task)}"] = task, passes
    for task in (S, M):
        members = logarithm(np.stack(run_probs("minilm-softmax-seeds", task)))
        samples[f"Ensemble, {title_of(task)}"] = task, members
    figure, axes = panels(3, 3.7, 3.8)
    rows = []
    for index, (name, (task, logits)) in enumerate(samples.items()):
        steps = [measured(task, np.exp(log_mean(logits[:k]))) for k in range(1, len(logits) + 1)]
        rows.append([name, *(figures(steps[k - 1]) if k <= len(steps) else "" for k in (1, 3, 10))])
        for each, metric in zip(axes, ("kl", "jsd", "accuracy"), strict=True):
            values = [step[metric].value for step in steps]
            each.plot(range(1, len(steps) + 1), values, "o-", markersize=3, color=colour(index), label=name)
            each.set(xlabel="k", ylabel=METRICS[metric].title)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    write_file(ROOT / "docs/k-curves.png", Chart("", "", figure).saved("png"))
    return markdown_table(["", "k = 1", "k = 3", "k = 10"], rows)


def beating() -> str:
    rows = []
    for task, (method, entries) in itertools.product(CHAOS_TASKS, STRONGEST.items()):
        theirs = quoted_figures(paper(task, method)).split(" / ")
        rows.append([title_of(task), f"*The paper: {method}*", "", *theirs, ""])
        for name in (name for name, tasks in entries.items() if task in tasks):
            found, about = entry(name, task), read_entry(ROOT / "submissions" / name)
            scores = [*(str(estimate(found[key])) for key in ("jsd", "kl")), f"{found['accuracy'].value:.4f}"]
            rows.append(["", name, about.track, *scores, str(about.core_minutes)])
    return markdown_table(["Task", "Entry", "Track", "JSD", "KL", "Accuracy", "Core-minutes"], rows)


def beyond() -> str:
    rows = []
    for (task, key), name in itertools.product((("unli", "pearson"), ("pk2019", "jsd")), BEYOND_CHAOSNLI):
        method = papers_best(task, read_entry(ROOT / "submissions" / name).track)
        ours, theirs = str(estimate(entry(name, task)[key])), f"{paper(task, method)[key]:.4f} ({method})"
        rows.append([f"{title_of(task)}, {METRICS[key].title}", name, ours, theirs])
    return markdown_table(["Task", "Entry", "Ours", "The paper's best in its track"], rows)


if __name__ == "__main__":
    makers = (reproduction, claims, ablations, transfer, curves, beating, beyond)
    chosen = sys.argv[1:] or [make.__name__ for make in makers]
    fill(ROOT / "docs/results.md", {make.__name__: make for make in makers if make.__name__ in chosen})
