"""How often the linear audit is wrong, on made-up data sets with no annotator bias and with a planted one.

    python scripts/audit_power.py [--sets 200]
    python scripts/audit_power.py --follow-advice [--sets 45]

The first exits with 1 if 2% or more of the sets with no bias get a finding. The second audits small sets, lets the same
writers write as many examples as the verdict asks for, and exits with 1 if that answers under 80% of the questions.
"""

import argparse
import itertools
import json
import math
import random
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dnli_bench.audit.dataset import Columns, build_dataset, read_inputs
from dnli_bench.audit.experiments import Study, run_audit
from dnli_bench.audit.findings import Audit, Outcome
from dnli_bench.audit.learners import LinearLearner
from dnli_bench.io.errors import Problems
from dnli_bench.io.messages import markdown_table

SIZES = (150, 400, 1000, 2500)
PLANTED = ("habit", "shortcut")
"""Three examples in ten hold a word that is its writer's own. A shortcut's word also depends on the right answer."""
_PLANTED_SHARE = 0.3
_SMALL_SIZES = (100, 200, 400)
_WORDS = [f"word{number}" for number in range(400)]
_FREQUENCIES = [1 / rank for rank in range(1, len(_WORDS) + 1)]


class Prompt(NamedTuple):
    """A premise. It has a topic, leans towards one answer, and is easy or hard."""

    words: list[str]
    leaning: int
    ease: float


def _assignments(rng: random.Random, classes: int) -> Iterator[tuple[Prompt, int]]:
    """Yield, without end, a prompt and the writer who is to write an example for it.

    Prompts are handed out by luck, but for the stock one: it may go to two writers only, as a pilot task would.
    """

    def prompt() -> Prompt:
        return Prompt([f"topic{rng.randrange(3000)}" for _ in range(6)], rng.randrange(classes), rng.uniform(0.1, 0.9))

    writers, skew = range(rng.choice([3, 6, 12, 30, 60])), rng.choice([0, 0.7, 1.3])
    shares = [(rank + 1) ** -skew for rank in writers]
    sizes, hands = rng.choice([[1], [3], [1, 2, 3], [1] * 8 + [3] * 6 + [10, 25]]), rng.choice([[1], [1], [1, 2, 3]])
    stock, stock_share = prompt(), rng.choice([0, 0.03, 0.1, 0.4])
    stock_writers = rng.sample(writers, rng.choice([2, len(writers)]))
    while True:
        given = prompt()
        for writer in rng.choices(writers, shares, k=rng.choice(hands)):
            for _ in range(rng.choice(sizes)):
                yield given, writer
                if rng.random() < stock_share / (1 - stock_share):
                    yield stock, rng.choice(stock_writers)


def made_up(size: int, planted: str | None, seed: int, grown_to: int | None = None) -> list[dict[str, Any]]:
    """Return the rows of an invented data set of sentence pairs or multiple choice, with any `planted` bias.

    The text echoes its premise, and often holds a cue that everyone uses. In a set that is `grown_to` a larger
    size, the same writers have gone on writing.
    """
    rng = random.Random(f"{size} {planted} {seed}")
    classes, has_choices, rows = rng.choice([2, 2, 3]), rng.random() < 0.25, list[dict[str, Any]]()
    for (given, writer), _ in zip(_assignments(rng, classes), range(grown_to or size), strict=False):
        answer = given.leaning if rng.random() < 0.3 else rng.randrange(classes)
        words = [*rng.choices(_WORDS, _FREQUENCIES, k=rng.randint(3, 6)), *rng.sample(given.words, 2)]
        if rng.random() < given.ease:
            words.append(f"cue{0 if has_choices else answer}x{rng.randrange(20)}")
        options = [rng.choices(_WORDS, _FREQUENCIES, k=len(words)) for _ in range(classes)]
        options = [[*each[:-2], *rng.sample(given.words, 2)] for each in options]
        options[answer] = words
        if planted and rng.random() < _PLANTED_SHARE:
            if not has_choices:
                words.append(f"own{writer}x{answer if planted == 'shortcut' else 0}")
            else:
                options[answer if planted == "shortcut" else rng.randrange(classes)].append(f"own{writer}")
        texts = [" ".join(rng.sample(each, len(each))) for each in options]
        task: dict[str, Any] = (
            {"question": " ".join(given.words), "choices": texts}
            if has_choices
            else {"premise": " ".join(given.words), "hypothesis": texts[answer]}
        )
        rows.append({"annotator": f"w{writer}", **task, "label": "ABC"[answer]})
    return rows


def audited(size: int, planted: str | None, seed: int, grown_to: int | None = None) -> Audit:
    """Return the linear audit of one invented data set."""
    with tempfile.TemporaryDirectory() as folder:
        path, problems = Path(folder, "data.jsonl"), Problems()
        rows = made_up(size, planted, seed, grown_to)
        path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        data = build_dataset(read_inputs([str(path)], Columns(), problems), Columns(), problems)
    return run_audit(Study(data, LinearLearner()), ())


def has_finding(audit: Audit) -> bool:
    return any(finding.clear for finding in audit.findings)


def _outcome_counts(audits: Sequence[Audit]) -> str:
    """Return how many audits found bias, found none, and had too little data, as "3 / 40 / 7"."""
    outcomes = (Outcome.found, Outcome.not_found, Outcome.too_little_data)
    return " / ".join(str(sum(audit.verdict.outcome == outcome for audit in audits)) for outcome in outcomes)


def _median_smallest_effect(audits: Sequence[Audit], experiment: str) -> float:
    tested = [audit for audit in audits if any(finding.experiment == experiment for finding in audit.findings)]
    return statistics.median(audit.verdict.smallest_effects[experiment] or math.inf for audit in tested)


def _smallest_effect_check(audits: Sequence[Audit]) -> str:
    """Return a sentence on how many writers whose F1 is near the stated smallest effect were found.

    If the stated effect is true, most of them are.
    """
    near = []
    for audit in audits:
        if found := audit.results["recognition"]:
            findings = [finding for finding in audit.findings if finding.experiment == "recognition"]
            for finding, f1, shuffled in zip(findings, found["f1"], found["shuffled_f1"], strict=True):
                if finding.smallest_effect and 0.8 <= (f1 - shuffled) / finding.smallest_effect <= 1.2:
                    near.append(finding.clear)
    return f"Planted writers with an F1 within a fifth of the stated smallest effect: {sum(near)} of {len(near)} found."


def follow_advice(sets: int, first_seed: int) -> int:
    """Print how often the amount of data that a small set's verdict asks for is enough, and return the exit code."""
    kinds = list(itertools.product(_SMALL_SIZES, (None, *PLANTED)))
    trials: dict[str, list[tuple[int, bool]]] = {}
    for seed, (size, planted) in zip(range(first_seed, first_seed + sets), itertools.cycle(kinds)):
        first = audited(size, planted, seed).verdict
        if not first.examples_needed:
            continue
        second = audited(size, planted, seed, first.examples_needed).verdict
        is_answered = Outcome.too_little_data not in (second.outcome, second.accuracy_outcome)
        kind = "Writers were recognised" if first.outcome == Outcome.found else "Nothing was found"
        trials.setdefault(kind, []).append((first.examples_needed, is_answered))
        print(seed, size, planted, kind, first.examples_needed, is_answered, sep=" | ", file=sys.stderr, flush=True)
    rows, shares = [], []
    for kind, found in trials.items():
        needed, answered = zip(*found, strict=True)
        rows.append([kind, f"{statistics.median(needed):,.0f}", f"{sum(answered)} of {len(answered)}"])
        shares.append(statistics.mean(answered))
    print(markdown_table(["In the small set", "Median examples asked for", "Answered with them"], rows))
    return int(min(shares) < 0.8)


def count_errors(sets: int) -> int:
    """Print how often the audit is wrong at each size, and return the exit code."""
    each = max(len(PLANTED), sets // len(SIZES))
    rows, false_findings, all_planted = [], 0, []
    for size in SIZES:
        clean = [audited(size, None, seed) for seed in range(each)]
        planted = [[audited(size, kind, seed) for seed in range(each // len(PLANTED))] for kind in PLANTED]
        wrong = sum(map(has_finding, clean))
        false_findings += wrong
        all_planted += [audit for audits in planted for audit in audits]
        f1, points = _median_smallest_effect(clean, "recognition"), _median_smallest_effect(clean, "generalisation")
        limits = f"{f1:.2f}; {points:.0f}"
        by_accuracy = sum(audit.verdict.accuracy_outcome == Outcome.found for audit in planted[-1])
        rows.append(
            [f"{size:,}", f"{wrong} of {each}", *map(_outcome_counts, [clean, *planted]), str(by_accuracy), limits]
        )
        print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    header = [
        "Examples",
        "False findings",
        "No bias",
        "Habit",
        "Shortcut",
        "…seen in accuracy",
        "Smallest effect (F1; points)",
    ]
    print(f"Verdicts: found / not found / too little data.\n\n{markdown_table(header, rows)}")
    print(f"False findings: {false_findings} of {each * len(SIZES)}.\n{_smallest_effect_check(all_planted)}")
    return int(false_findings >= 0.02 * each * len(SIZES))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--sets", type=int, help="with no bias, and as many again with one; or in all, to follow advice"
    )
    parser.add_argument("--follow-advice", action="store_true", help="test the amount of data that a verdict asks for")
    parser.add_argument("--first-seed", type=int, default=1000, help="for --follow-advice")
    options = parser.parse_args()
    if options.follow_advice:
        return follow_advice(options.sets or 45, options.first_seed)
    return count_errors(options.sets or 200)


if __name__ == "__main__":
    sys.exit(main())
