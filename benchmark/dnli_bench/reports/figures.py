"""A table's figures: the mean and spread over runs, the best of each column, those level with it, and the paper's."""

import math
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from dnli_bench.data import Indices
from dnli_bench.data.built_in import BENCHMARK, CUSTOM
from dnli_bench.data.task import Task, has_few_votes
from dnli_bench.io.errors import UsageError
from dnli_bench.metrics.catalogue import METRICS, Measure, check_measured, headline
from dnli_bench.predictions.matching import Aligned
from dnli_bench.predictions.systems import System, check_names_differ, on_shared_items, scored_rows
from dnli_bench.predictions.writing import EXTRA_SOFT_LABELS, TRACKS
from dnli_bench.scoring.cautions import seen_votes_warning, track_that_saw_the_votes, warnings_about_systems
from dnli_bench.scoring.comparison import TEST, level_with_best
from dnli_bench.scoring.scores import estimate, measure_runs, signature, treatment_of
from dnli_bench.scoring.slices import By, Slicing, slicing_for

REFERENCES = PAPER, HUMAN = "Zhou et al. (2022)", "Human"

_FAVOUR_OVERCONFIDENCE = ("jsd", "js_divergence", "js_divergence_bits", "tvd", "manhattan", "wasserstein", "entce")
"""The metrics on which a system that is too sure can beat the true distribution, if items have few votes."""

_REPORTED = tomllib.loads(Path(__file__).with_name("published.toml").read_text(encoding="utf-8"))
PUBLISHED: dict[str, dict[str, dict[str, float]]] = _REPORTED["figures"]
"""The paper's figures by task, then method, then metric."""


def papers_best(task: str, track: str = EXTRA_SOFT_LABELS, metric: str | None = None) -> str:
    """Return, of the methods that the track allows, the best on a metric: by default, the task's main one."""
    allowed = TRACKS[: TRACKS.index(track) + 1]
    methods = {name: row for name, row in PUBLISHED[task].items() if _REPORTED["tracks"][name] in allowed}
    key = metric or BENCHMARK[task].main_metric
    return min(methods, key=lambda name: METRICS[key].sort_key(methods[name][key]))


def leading_group(places: Mapping[str, float], undecided: Collection[str]) -> set[str]:
    """Return the systems to mark as level with the best. `places` sort them from the best, as ranks would.

    A test cannot tell the `undecided` from the best, which is also the lot of a poor system whose runs or items vary
    widely. So the group ends at the first system that is clearly behind, and no mark goes to a worse mean than that.
    """
    first_behind = min((place for name, place in places.items() if name not in undecided), default=math.inf)
    return {name for name in undecided if places[name] < first_behind}


@dataclass(frozen=True)
class Figure:
    """One system's figure on one metric, and how it stands against the `best`.

    `value` is the mean of the runs' `values`, or None if one of them is undefined. `ci` covers the choice of items.
    A figure is `clearly_behind` if a test tells it from the best, and `level_with_best` if it is in `leading_group`.
    """

    value: float | None
    sd: float | None = None
    ci: tuple[float, float] | None = None
    values: tuple[float | None, ...] = ()
    best: bool = False
    level_with_best: bool = False
    clearly_behind: bool = False


Figures = dict[str, dict[str, Figure]]
"""The figures on one set of items, by system and then by metric."""


@dataclass(frozen=True)
class SliceFigures:
    """The figures on one slice of a task. In one that is `too_small`, no system is marked as the best."""

    name: str
    n: int
    too_small: bool
    systems: Figures


@dataclass(frozen=True, eq=False)
class TaskFigures:
    """The figures on a task's `items`, which are the rows of its gold that every run covers.

    `metrics` are the keys of its columns, and `available` those of all the metrics that suit its gold. `references`
    are figures that are quoted from the paper. In the `unmarked` columns, no figure is marked as the best.
    """

    task: Task
    title: str
    items: Indices
    partial: bool
    metrics: list[str]
    systems: Figures
    references: dict[str, dict[str, float]]
    slices: list[SliceFigures]
    available: list[str]
    unmarked: list[str]


@dataclass(frozen=True, eq=False)
class Tabulation:
    """All the figures of a table. `runs` counts each system's runs, and `digits` is the decimals to show.

    `saw_votes` names the systems that may have been fitted on votes of the scored split. On dev, which is what methods
    are fitted on, they are also `unranked`: none can be marked as the best.
    """

    split: str
    runs: dict[str, int]
    tasks: list[TaskFigures]
    digits: int
    slicing: Slicing | None
    saw_votes: list[str]
    unranked: list[str]
    signature: str
    warnings: list[str]

    @property
    def names(self) -> list[str]:
        """Every name in the table that a user chose."""
        return [*self.runs, *(each.name for task in self.tasks for each in task.slices)]

    @property
    def has_marks(self) -> bool:
        """Whether any figure is marked as the best, which takes two systems to compare."""
        return any(figure.best for each in self.tasks for row in each.systems.values() for figure in row.values())


_Measures = dict[str, dict[str, list[Measure]]]
"""Each run's measure on one set of items, by system and then by metric."""


def _figure(runs: Sequence[Measure]) -> Figure:
    mean, values = estimate(*runs), tuple(run.value if math.isfinite(run.value) else None for run in runs)
    return Figure(mean.value, mean.sd, mean.ci, values)


def _mark_best(sets: Sequence[tuple[Figures, _Measures]], metric: str, rivals: Collection[str], digits: int) -> None:
    """Mark, on each set of items, the best of `rivals` and those level with it, correcting for all the sets' tests.

    Figures that print alike are the best together.
    """
    contested, contests = [], []
    for figures, measures in sets:
        measured = {name: figures[name][metric] for name in rivals if metric in figures[name]}
        values = {name: value for name, figure in measured.items() if (value := figure.value) is not None}
        if len(values) > 1:
            best = min(values, key=lambda name: METRICS[metric].sort_key(values[name]))
            places = {name: METRICS[metric].sort_key(round(value, digits)) for name, value in values.items()}
            contested.append((figures, places))
            contests.append(({name: measures[name][metric] for name in values}, best))
    for (figures, places), undecided in zip(contested, level_with_best(contests), strict=True):
        first = {name for name, place in places.items() if place == min(places.values())}
        level = leading_group(places, undecided | first)
        for name in places:
            figures[name][metric] = replace(
                figures[name][metric],
                best=name in first,
                level_with_best=name in level,
                clearly_behind=name not in undecided | first,
            )


def _figures_and_measures(
    runs: Mapping[str, Sequence[Aligned]], rows: Indices, wanted: Sequence[str]
) -> tuple[Figures, _Measures]:
    """Return each system's figures on some rows of a task, and the runs' measures behind them."""
    measures = {system: measure_runs(aligned, rows) for system, aligned in runs.items()}
    figures = {system: {key: _figure(each[key]) for key in wanted if key in each} for system, each in measures.items()}
    return figures, measures


def _references(task: Task, split: str, metrics: Sequence[str]) -> dict[str, dict[str, float]]:
    """Return the quoted figures that hold for a whole split. None was measured on the dev items alone."""
    known = {}
    if split == "test" and task.name in PUBLISHED:
        known[PAPER] = PUBLISHED[task.name][papers_best(task.name)]
    if split != "dev" and task.human_bound:
        known[HUMAN] = asdict(task.human_bound)
    rows = {name: {key: row[key] for key in metrics if key in row} for name, row in known.items()}
    return {name: row for name, row in rows.items() if row}


def _task_figures(
    name: str,
    systems: Sequence[System],
    wanted: Sequence[str],
    digits: int,
    slicing: Slicing | None,
    unranked: Collection[str],
) -> TaskFigures:
    """Return the figures of the systems on the task `name` and on its slices, with the best ones marked."""
    split, shared = systems[0].split, on_shared_items(systems, name)
    task, items = shared[0][0].task, shared[0][0].covered(split)
    runs = {system.name: aligned for system, aligned in zip(systems, shared, strict=True)}
    figures, measures = _figures_and_measures(runs, items, wanted)
    slices, judged = [], []
    parts = slicing.slices(task, items) if slicing else []
    for part in parts:
        slice_figures, slice_measures = _figures_and_measures(runs, part.rows, wanted)
        slices.append(SliceFigures(part.name, len(part.rows), part.is_too_small, slice_figures))
        if not part.is_too_small:
            judged.append((slice_figures, slice_measures))
    available = list(dict.fromkeys(key for each in measures.values() for key in each))
    metrics, rivals = [key for key in wanted if key in available], [system for system in runs if system not in unranked]
    is_ranked_by_kl = task.main_metric == "kl" and "kl" in metrics and has_few_votes(task.full)
    unmarked = [metric for metric in metrics if is_ranked_by_kl and metric in _FAVOUR_OVERCONFIDENCE]
    for metric in (metric for metric in metrics if metric not in unmarked):
        _mark_best([(figures, measures)], metric, rivals, digits)
        _mark_best(judged, metric, rivals, digits)
    partial = len(items) < len(task.rows(split))
    references = {} if partial else _references(task, split, metrics)
    return TaskFigures(task, task.title, items, partial, metrics, figures, references, slices, available, unmarked)


def tabulate(
    systems: Sequence[System],
    metrics: Sequence[str] = (),
    digits: int = 4,
    references: bool = True,
    title: str | None = None,
    by: By = None,
) -> Tabulation:
    """Compute all the figures of a table.

    Each task gets those of `metrics` that suit it, or by default its headline ones. `title` heads the user's own gold.
    """
    if not systems:
        raise UsageError("A table needs at least one system.")
    if not 1 <= digits <= 10:
        raise UsageError("digits takes a number of decimals from 1 to 10.")
    check_names_differ([system.name for system in systems])
    split, scored = systems[0].split, scored_rows(systems)
    slicing, warnings, saw_votes = slicing_for(by, scored), warnings_about_systems(systems), []
    for system in systems:
        if track := track_that_saw_the_votes(system):
            saw_votes.append(system.name)
            warnings.append(seen_votes_warning(system, track))
    unranked = saw_votes if split == "dev" else []
    tasks = []
    for task, _ in scored:
        covering = [system for system in systems if task.name in system.tasks]
        each = _task_figures(task.name, covering, metrics or headline(task.main_metric), digits, slicing, unranked)
        heading = title if title and task.name == CUSTOM else task.title
        tasks.append(replace(each, title=heading, references=each.references if references else {}))
    check_measured(list(metrics), (key for each in tasks for key in each.available))
    for each in tasks:
        if not each.metrics:
            warnings.append(f"{each.task.name} is left out: no chosen metric applies to it.")
        elif each.partial:
            warnings.append(f"{each.task.name}: every figure is on the {len(each.items):,} items that all runs cover.")
    if slicing:
        warnings += slicing.warnings
    tasks = [each for each in tasks if each.metrics]
    stamp = signature(split, any(each.partial for each in tasks), treatment_of(systems)) + f"|{TEST}"
    runs = {system.name: len(system.runs) for system in systems}
    return Tabulation(split, runs, tasks, digits, slicing, saw_votes, unranked, stamp, warnings)
