"""Measure how often `annotators` is right, on real patterns of votes into which the truth is planted.

    python scripts/simulate_annotators.py CORPORA [flags|camps|groups|intervals] [REPEATS]

CORPORA holds crowd/rte.standardized.csv and LeWiDi's files under lewidi/. ChaosNLI is loaded as a built-in task.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import mean

import numpy as np

import dnli_bench
from dnli_bench import Task
from dnli_bench.data import Floats, Indices
from dnli_bench.data.task import Inputs, Split, Votes

Random = np.random.Generator
HONEST = ("plain", "harsh", "lenient")


def task_of(item: Indices, annotator: Indices, label: Indices, width: int, is_scale: bool = False) -> Task:
    """Return a task of these votes, which are sorted by item. Annotator n is named str(n)."""
    counts = np.zeros((item.max() + 1, width))
    np.add.at(counts, (item, label), 1)
    size, totals = len(counts), counts.sum(axis=1)
    gold = Split(
        tuple(map(str, range(size))),
        Inputs(tuple(map(str, range(width))), (), ((),) * size),
        counts / totals[:, None],
        counts.argmax(axis=1),
        vote_totals=totals,
        scale=tuple(range(width)) if is_scale else None,
        votes=Votes(item, annotator, label, tuple(map(str, range(annotator.max() + 1)))),
    )
    return Task("simulated", gold, 0, "")


def real_tasks(corpora: Path) -> dict[str, Task]:
    def lewidi(name: str, train: str, ordinal: bool) -> Task:
        test, dev = (corpora / f"lewidi/{name}_{part}.json" for part in ("test", "dev"))
        return dnli_bench.load_gold(test, dev=dev, train=corpora / f"lewidi/{name}_{train}", ordinal=ordinal)

    columns = "item=orig_id,annotator=!amt_worker_ids,vote=response"
    return {
        "RTE": dnli_bench.load_gold(corpora / "crowd/rte.standardized.csv", columns=columns),
        "CSC": lewidi("CSC", "train.json.gz", True),
        "HS-Brexit": lewidi("HS-Brexit", "train.json", False),
    }


def drawn(probs: Floats, random: Random) -> Indices:
    labels: Indices = (probs.cumsum(axis=1) < random.random((len(probs), 1)) * probs.sum(axis=1)[:, None]).sum(axis=1)
    return labels


def dealt(items: int, votes: int, annotators: int, random: Random) -> tuple[Indices, Indices]:
    """Return the item and the annotator of each vote, when each item goes to different annotators at random."""
    chosen = random.random((items, annotators)).argsort(axis=1)[:, :votes]
    return np.repeat(np.arange(items), votes), chosen.ravel()


def chaos_task(name: str, votes: int, random: Random) -> Task:
    """Return a task in which 40 annotators draw their votes from ChaosNLI's distributions."""
    human = dnli_bench.load_task(name).full.human
    item, annotator = dealt(len(human), votes, 40, random)
    return task_of(item, annotator, drawn(human[item], random), human.shape[1])


def planted(task: Task, size: int, random: Random) -> tuple[Task, dict[str, str]]:
    """Return a task with new annotators of each kind, who take over `size` real votes each, and their kinds.

    An honest one keeps the real votes. A harsh or a lenient one moves each by a step on a scale, and else changes 3 in
    10 to the first or the last label.
    """
    gold, width = task.everything, len(task.labels)
    assert gold.votes
    item, annotator, label = gold.votes.item, gold.votes.annotator.copy(), gold.votes.label.copy()
    free, kinds = np.ones(len(item), dtype=bool), {}
    for kind in (*HONEST, "random", "constant") * int(np.clip(len(item) // (25 * size), 1, 5)):
        candidates = random.permutation(np.flatnonzero(free))
        rows = random.permutation(candidates[np.unique(item[candidates], return_index=True)[1]])[:size]
        free[rows], annotator[rows] = False, annotator.max() + 1
        kinds[str(annotator.max())] = kind
        if kind in ("random", "constant"):
            label[rows] = random.integers(width, size=size if kind == "random" else 1)
        elif kind != "plain" and gold.scale:
            label[rows] = (label[rows] + (1 if kind == "lenient" else -1)).clip(0, width - 1)
        elif kind != "plain":
            label[rows[random.random(size) < 0.3]] = width - 1 if kind == "lenient" else 0
    return task_of(item, annotator, label, width, bool(gold.scale)), kinds


def flags(corpora: Path, repeats: int) -> None:
    random = np.random.default_rng(0)
    tasks = real_tasks(corpora) | {f"ChaosNLI-S, {n} votes": chaos_task("chaosnli-s", n, random) for n in (3, 5)}
    tasks["ChaosNLI-M, 5 votes"] = chaos_task("chaosnli-m", 5, random)
    print("Share flagged, by the planted annotators' number of votes")
    for name, task in tasks.items():
        for size in (50, 100, 200):
            flagged = defaultdict(list)
            for _ in range(repeats):
                changed, kinds = planted(task, size, random)
                found = dnli_bench.annotators(changed).annotators
                for who, kind in kinds.items():
                    flagged[kind].append(found[who].flag is not None)
            shares = "  ".join(f"{kind} {np.mean(each):6.1%}" for kind, each in flagged.items())
            print(f"{name:22}{size:4}  {shares}  ({len(flagged['plain'])} of each)")


def threshold_task(random: Random, annotators: int, votes: int, rare: float, habit: float, minority: int = 0) -> Task:
    """Return 1,000 yes-or-no items, judged by people of unequal skill and threshold. A minority has its own trait."""
    item, annotator = dealt(1000, votes, annotators, random)
    traits, noise = random.normal(size=(1000, 2)), random.uniform(0.3, 1.0, annotators)
    seen = traits[item, (annotator < minority).astype(int)] + noise[annotator] * random.normal(size=len(item))
    threshold = np.quantile(seen, 1 - rare) + habit * random.normal(size=annotators)
    return task_of(item, annotator, (seen > threshold[annotator]).astype(np.intp), 2)


def shuffled(task: Task, random: Random) -> Task:
    """Return a task with each item's real votes dealt anew among its annotators."""
    gold = task.everything
    assert gold.votes
    label = gold.votes.label[np.lexsort((random.random(len(gold.votes)), gold.votes.item))]
    return task_of(gold.votes.item, gold.votes.annotator, label, len(task.labels), bool(gold.scale))


def camps(corpora: Path, repeats: int) -> None:
    random, real = np.random.default_rng(0), real_tasks(corpora)

    def cases() -> Iterator[tuple[str, Task, int]]:
        for name, task in real.items():
            yield f"{name}, shuffled within items", shuffled(task, random), 0
        yield "ChaosNLI-M with careless voters", planted(chaos_task("chaosnli-m", 5, random), 200, random)[0], 0
        for annotators, votes, minority in ((6, 6, 2), (12, 5, 3), (30, 3, 6), (60, 5, 12)):
            for rare, size in ((0.5, 0), (0.1, 0), (0.02, 0), (0.5, minority)):
                name = f"{annotators} annotators, {votes} votes, {rare:.0%} yes, a minority of {size}"
                yield name, threshold_task(random, annotators, votes, rare, 0.5, size), size

    results = defaultdict[str, list[list[float]]](list)
    for _ in range(repeats):
        for name, task, minority in cases():
            study = dnli_bench.annotators(task)
            flagged = [each.flag is not None for each in study.annotators.values()]
            results[name].append([bool(study.camps), mean(flagged), mean(flagged[:minority] or [0])])
    for name, rows in results.items():
        print("{:56} camps {:6.1%}  flagged {:5.1%}  of the minority {:5.1%}".format(name, *np.mean(rows, axis=0)))


def groups(corpora: Path, repeats: int) -> None:
    random, task = np.random.default_rng(0), real_tasks(corpora)["CSC"]
    gold, about = task.everything, json.loads((corpora / "lewidi/CSC_annotators_meta.json").read_text())
    assert gold.votes
    rows = [about.get(name, {}).get("Gender") for name in gold.votes.annotators]
    table = {name: dict[str, str]() for name in gold.votes.annotators}
    for number in range(repeats):
        for name, at in zip(table, random.permutation(len(rows)), strict=True):
            table[name][f"shuffle{number}"] = rows[at]
    tests = dnli_bench.annotators(task, table, [f"shuffle{number}" for number in range(repeats)]).differences.values()
    print(f"CSC, Gender shuffled: p < .05 in {sum((test.p or 1) < 0.05 for test in tests)} of {repeats}")
    is_moved = np.array([row == "Female" for row in rows])[gold.votes.annotator] & (
        random.random(len(gold.votes)) < 0.5
    )
    moved = replace(gold, votes=replace(gold.votes, label=np.minimum(gold.votes.label + is_moved, 5)))
    study = dnli_bench.annotators(Task("moved", moved, 0, ""), about, "Gender")
    print(f"CSC, half of one group's votes a point higher: p = {study.differences['Gender'].p:.4f}")
    designs: dict[str, Callable[[], Indices]] = {
        "one of each group an item": lambda: np.column_stack([random.integers(15, size=600) + at for at in (0, 15)]),
        "groups seldom meet": lambda: (np.arange(600)[:, None] // 20 + np.arange(3)) % 30,
    }
    for name, design in designs.items():
        found = []
        for _ in range(repeats):
            annotator = design()
            item = np.repeat(np.arange(600), annotator.shape[1])
            level = item / 300 + random.normal(size=600)[item] + random.normal(0, 0.5, 30)[annotator.ravel()]
            label = (1 + level + random.normal(size=len(item))).round().clip(0, 4).astype(np.intp)
            sides = {str(at): {"side": str(at < 15)} for at in range(30)}
            study = dnli_bench.annotators(task_of(item, annotator.ravel(), label, 5, True), sides, "side")
            found.append((study.differences["side"].p or 1) < 0.05)
        print(f"No difference, {name}: p < .05 in {sum(found)} of {repeats}")


def intervals(corpora: Path, repeats: int) -> None:
    random, human = np.random.default_rng(0), dnli_bench.load_task("chaosnli-s").full.human
    agreement, shares = np.square(human).sum(axis=1).mean(), human.mean(axis=0)
    truth = {
        "agreement": agreement,
        "share": shares[0],
        "offset": 0,
        "alpha": 1 - (1 - agreement) / (1 - shares @ shares),
    }
    for items in (30, 100, 1000):
        covered = defaultdict[str, list[bool]](list)
        for _ in range(repeats):
            item, annotator = dealt(items, 3, 10, random)
            label = drawn(human[random.integers(len(human), size=items)][item], random)
            study = dnli_bench.annotators(task_of(item, annotator, label, 3))
            found = [("alpha", study.alpha_ci)]
            for each in dnli_bench.annotators(task_of(item, annotator, label, 3, True)).annotators.values():
                found += [("agreement", each.agreement.ci), ("share", each.shares_ci["0"]), ("offset", each.offset_ci)]
            for name, ends in found:
                covered[name] += [ends[0] <= truth[name] <= ends[1]] if ends else []
        print(f"{items:5} items:", "  ".join(f"{name} {np.mean(each):.1%}" for name, each in covered.items() if each))


if __name__ == "__main__":
    for part, usual in ((flags, 20), (camps, 100), (groups, 200), (intervals, 300)):
        if sys.argv[2:3] in ([], [part.__name__]):
            part(Path(sys.argv[1]), int(sys.argv[3]) if sys.argv[3:] else usual)
