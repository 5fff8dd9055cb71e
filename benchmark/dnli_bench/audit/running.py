"""Running one audit: the chosen experiments, their findings, and what is known of the files."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from dnli_bench.arrays import Indices
from dnli_bench.audit.experiments import EXPERIMENTS, Study
from dnli_bench.audit.findings import Finding, judge
from dnli_bench.audit.inputs import InputFile
from dnli_bench.audit.learner import Run
from dnli_bench.audit.overlap import Overlap, overlap_sentence, overlaps, splits_of
from dnli_bench.audit.remedy import Remedy, remedy_for
from dnli_bench.audit.splits import TOP
from dnli_bench.audit.verdict import Verdict, reach_verdict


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
