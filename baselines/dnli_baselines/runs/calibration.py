"""Which votes a method may fit on for a task, and the fitted map from members' logits to a prediction."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from dnli_baselines.methods.deep_ensemble import deep_ensemble
from dnli_baselines.methods.softmax import log_probabilities
from dnli_baselines.runs.members import Member
from dnli_baselines.runs.request import Request
from dnli_bench.arrays import Distributions, Floats, Indices
from dnli_bench.errors import InputError, UsageError
from dnli_bench.predictions.submission import Gold
from dnli_bench.tasks.catalogue import task_names
from dnli_bench.tasks.inputs import Votes
from dnli_bench.tasks.task import Task

Logits = Callable[[Task, Indices], Floats]
"""For those rows of task.full: (members, rows, labels)."""


@dataclass(frozen=True)
class Fit:
    apply: Callable[[Floats], Distributions]
    facts: dict[str, Any]


@dataclass
class Calibration:
    """The one place where votes are handed to a method. Test votes get out only under --oracle."""

    request: Request
    gold: Gold
    tasks: Sequence[Task]
    warnings: list[str] = field(default_factory=list)

    def check(self) -> None:
        """Before any model runs."""
        if self.request.calibrate_on and all(task.dev_size for task in self.tasks):
            raise UsageError("--calibrate-on is for tasks with no dev split, and every task of this run has its own.")
        for task in self.tasks:
            for source in self.sources(task):
                self.rows(source)

    def _sisters(self, task: Task) -> list[Task]:
        return [other for other in self.tasks if other.labels == task.labels and other.dev_size]

    def sources(self, task: Task) -> list[Task]:
        """The tasks whose votes are fitted on."""
        if self.request.oracle:
            if task.is_graded:
                raise UsageError(f"--oracle needs votes, and {task.name} has none. Leave it out of --task.")
            return [task]
        if self.request.shared_fit and self._sisters(task) and (task.dev_size or not self.request.calibrate_on):
            return self._sisters(task)
        if task.dev_size:
            return [task]
        if not self.request.calibrate_on:
            raise UsageError(f"{task.name} has no dev split to fit on. Borrow one: --calibrate-on chaosnli-m (or -s).")
        lenders = [self.gold.task(name) for name in task_names([self.request.calibrate_on])]
        if any(lender.labels != task.labels or not lender.dev_size for lender in lenders):
            raise UsageError(f"--calibrate-on needs a task with a dev split and the labels of {task.name}.")
        return lenders

    def rows(self, source: Task, members: Sequence[Member] = ()) -> Indices:
        rows, size = source.rows("test" if self.request.oracle else "dev"), self.request.dev_size
        if size is not None and size > len(rows):
            raise UsageError(f"--dev-size {size}: {source.name} has only {len(rows)} dev items.")
        rows = wanted = rows[:size]
        for member in members:
            rows = rows[member.present(source)[rows]]
            if len(rows) < 2 <= len(wanted) or (len(rows) < len(wanted) and not self.request.reading.allow_partial):
                raise InputError(
                    f"{member.name}: lacks {len(wanted) - len(rows)} of the {len(wanted)} items of {source.name} that "
                    "this method fits on. Predict the dev items too; if only a few are missing, pass --allow-partial."
                )
        return rows

    def votes(self, sources: Sequence[Task], members: Sequence[Member] = ()) -> Votes:
        parts = [source.full.take(self.rows(source, members)) for source in sources]
        human, majority = np.concatenate([p.human for p in parts]), np.concatenate([p.majority for p in parts])
        return Votes(np.eye(human.shape[1])[majority] if self.request.hard_labels else human, majority)

    def _logits(self, sources: Sequence[Task], members: Sequence[Member], logits: Logits) -> Floats:
        return np.concatenate([logits(source, self.rows(source, members)) for source in sources], axis=1)

    def facts(self, sources: Sequence[Task], dev: Votes, objective: str) -> dict[str, Any]:
        split = "test" if self.request.oracle else "dev"
        return {"objective": objective, "fitted_on": [f"{s.name}:{split}" for s in sources], "items": len(dev.human)}

    def temperature(self, task: Task, members: Sequence[Member], logits: Logits) -> Fit:
        """Several members are averaged first."""
        from dnli_baselines.methods.recalibration import BOUNDS, fit_temperature, is_at_bound, recalibrate

        def merged(values: Floats) -> Floats:
            return values[0] if len(values) == 1 else log_probabilities(deep_ensemble(values))

        sources, objective = self.sources(task), self.request.objective or "kl"
        dev = self.votes(sources, members)
        found = fit_temperature(merged(self._logits(sources, members, logits)), dev, objective)
        if is_at_bound(found):
            self.warnings.append(
                f"{task.name}: the best temperature, {found:.3g}, is at a bound of the search ({BOUNDS[0]:g} to "
                f"{BOUNDS[1]:g}). The logits say little about the votes: check the label order, or use more dev items."
            )
        facts = {"temperature": found, **self.facts(sources, dev, objective)}
        return Fit(lambda values: recalibrate(merged(values), found), facts)

    def stack(self, task: Task, members: Sequence[Member], logits: Logits) -> Fit:
        from dnli_baselines.methods.stacked import Labelled, cross_validate, fit_stack

        def labelled(tasks: Sequence[Task]) -> Labelled:
            return Labelled(self._logits(tasks, members, logits), self.votes(tasks, members).human)

        sources, objective = self.sources(task), self.request.objective or "jsd"
        sisters = [other for other in self._sisters(task) if other not in sources]
        dev, sister = labelled(sources), labelled(sisters) if sisters else None
        if len(dev.human) < 2:
            raise UsageError("stacked needs at least two dev items to cross-validate. Raise --dev-size.")
        losses = cross_validate(dev, sister, objective)
        variant = min(losses, key=lambda variant: round(losses[variant], 6))
        stack = fit_stack(dev, sister, variant, objective)
        return Fit(
            stack,
            {
                **{name: values.tolist() for name, values in asdict(stack).items()},
                "variant": asdict(variant),
                "cross_validated": losses[variant],
                **self.facts(sources, self.votes(sources, members), objective),
                "sisters": [other.name for other in sisters],
                "variants": [asdict(each) | {"loss": round(value, 5)} for each, value in losses.items()],
            },
        )
