"""Warnings for predictions that are valid, but whose score is likely to mislead.

They may be paired with the wrong items or labels, be scored by the floor, or have seen the gold. `human` is always
(n, labels), or (n, 1) for graded gold, which is then held against the model's first column.
"""

import itertools
import shlex
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dnli_bench.data import Floats, Indices, PerItem
from dnli_bench.data.labels import NLI_LABELS
from dnli_bench.data.multi_label import as_distributions
from dnli_bench.data.task import SPLITS, Split, has_few_votes
from dnli_bench.io.messages import counted
from dnli_bench.metrics import catalogue
from dnli_bench.metrics.agreement import noise_on
from dnli_bench.metrics.catalogue import (
    ANNOTATOR_ERROR,
    FLOOR,
    VOTES_EXAMPLE,
    floored,
    js_distance,
    kl_divergence,
    metrics_for,
)
from dnli_bench.metrics.statistics import pearson, sample_rows, standardised
from dnli_bench.predictions.matching import Aligned
from dnli_bench.predictions.systems import Submission, System, on_shared_items
from dnli_bench.predictions.writing import DEV_SOFT_LABELS, EXTRA_SOFT_LABELS, OPEN

_FEWEST_ITEMS = 10
_ENOUGH_ITEMS = 5000
_CONVINCING_Z = 3.5  # standard errors: once in 4,000 by chance
_WEAKEST_USEFUL = 0.25  # correlation
_CLEAR_GAIN = 0.15  # in correlation
_LAGS = (1, -1, 2, -2)
_DEV_ITEMS_FOR_ALARM = 50
_NOTABLE_SHARE_OF_KL = 0.01
_TOO_MANY_SPLITS_RIGHT = 0.9  # of the items on which people disagree
_SPLITS_WITH_SEEN_VOTES = {DEV_SOFT_LABELS: ("dev", "full"), EXTRA_SOFT_LABELS: ("dev", "full"), OPEN: SPLITS}


class _Relation(NamedTuple):
    """How closely a model follows the gold.

    `r` is the correlation over all labels, and `sd` its standard deviation if the rows were shuffled. `z` is the
    evidence that r > 0, in standard errors. `spread` is how far the model varies, relative to the gold.
    """

    r: float
    sd: float
    z: float
    spread: float


def _z_score(values: PerItem) -> float:
    """Return how many standard errors the mean lies above zero."""
    return float(values.mean() / (values.std(ddof=1) / np.sqrt(len(values)) + 1e-12))


def _centred(values: Floats) -> Floats:
    centred: Floats = values - values.mean(axis=0)
    return centred


def _relation(human: Floats, model: Floats) -> _Relation:
    """Measure how closely the model's distributions follow the human ones."""
    h, q = _centred(human), _centred(model[:, : human.shape[1]])
    size_h, size_q = float(np.linalg.norm(h)), float(np.linalg.norm(q))
    if min(size_h, size_q) < 1e-9:
        return _Relation(0.0, np.inf, 0.0, 0.0)
    products = (h * q).sum(axis=1) / (size_h * size_q)
    sd = float(np.sqrt(max(float(np.vdot(h.T @ h, q.T @ q)), 0.0) / (len(h) - 1))) / (size_h * size_q) + 1e-12
    r = float(products.sum())
    # Rare labels skew the products, which misleads one of these two measures or the other.
    return _Relation(r, sd, min(r / sd, _z_score(products)), size_q / size_h)


def _best_order(human: Floats, model: Floats) -> list[int]:
    """Return, for each label, the model's column that covaries most with it.

    All orders are tried for up to five labels. For more, labels and columns are paired greedily.
    """
    covariance, size = _centred(human).T @ model, model.shape[1]
    if human.shape[1] == 1:
        return [int(column) for column in np.argsort(-covariance[0] / (model.std(axis=0) + 1e-12), kind="stable")]
    if size <= 5:
        return list(max(itertools.permutations(range(size)), key=lambda order: covariance[range(size), order].sum()))
    order, labels, columns = np.arange(size), np.arange(size), np.arange(size)
    covariance[order, order] += 1e-9  # a label that nothing speaks for stays where it is
    while len(labels):
        left = covariance[np.ix_(labels, columns)]
        wanted = left.argmax(axis=1)
        is_mutual = left.argmax(axis=0)[wanted] == np.arange(len(labels))
        order[labels[is_mutual]] = columns[wanted[is_mutual]]
        labels, columns = labels[~is_mutual], np.delete(columns, wanted[is_mutual])
    return [int(column) for column in order]


def _reordered_by_other_half(human: Floats, model: Floats) -> Floats:
    """Return the centred model, with each half of the items in the order that suits the other half.

    No item then has a say in its own order, so chance alone gives no gain.
    """
    first = np.zeros(len(human), dtype=bool)
    first[np.argsort(np.random.PCG64(0).random_raw(len(human)))[::2]] = True
    moved = np.empty_like(model)
    for half in (first, ~first):
        moved[half] = _centred(model)[half][:, _best_order(human[~half], model[~half])]
    return moved


def _better_order(human: Floats, probs: Floats) -> list[int] | None:
    """Return an order of the columns of `probs` that fits the labels far better than the given one, or None.

    JSD alone would not do as the test: a predictor that only has the base rates wrong also gains from another order.
    """
    if probs.shape[1] < 2:
        return None
    model, width = floored(probs), human.shape[1]
    if (best := _best_order(human, model))[:width] == list(range(width)):
        return None
    moved = _reordered_by_other_half(human, model)
    gain = (_centred(human) * (moved - _centred(model))[:, :width]).sum(axis=1)
    is_closer = width == 1 or js_distance(human, model[:, best]).mean() < js_distance(human, model).mean()
    return best if is_closer and _z_score(gain) > _CONVINCING_Z and _relation(human, moved).z > _CONVINCING_Z else None


def _better_order_on_scale(human: Floats, probs: Floats, positions: Floats, labels: Sequence[str]) -> list[int] | None:
    """Return columns of `probs` that fit the steps of a scale far better than the given ones, if there are such.

    Sound predictions confuse neighbouring steps, and often sit a step too high or too low. So another order counts
    only if the items' means correlate better under it. The two usual slips are tried: a reversed scale, and labels
    sorted as text. Any other order must gain much more.
    """
    target, given = standardised(human @ positions), standardised(probs @ positions)
    backwards, as_text = list(range(len(labels)))[::-1], [sorted(labels).index(label) for label in labels]
    found, most = None, 0.0
    for order, margin in ((backwards, 0.0), (as_text, 0.0), (_better_order(human, probs), _CLEAR_GAIN)):
        if order:
            gain = target * (standardised(probs[:, order] @ positions) - given)
            if gain.mean() > most + margin and _z_score(gain) > _CONVINCING_Z:
                found, most = order, gain.mean()
    return found


def _is_opposed(human: Floats, probs: Floats) -> bool:
    """Say whether the predictions fit once their logits are negated, and no order of the labels fits better."""
    if np.vdot(_centred(human), probs[:, : human.shape[1]]) >= 0:
        return False
    if probs.shape[1] == 1:  # one score an item
        return _relation(human, -probs).z > _CONVINCING_Z
    inverse = 1 / floored(probs)
    negated = _relation(human, inverse / inverse.sum(axis=1, keepdims=True))
    return negated.z > _CONVINCING_Z and negated.r > _relation(human, _reordered_by_other_half(human, probs)).r - 1e-6


def _better_lag(human: Floats, probs: Floats) -> int | None:
    """Return how many rows below its item each prediction seems to stand, or None if they are not shifted.

    The rows must be in the order of the user's file. A negative lag means above.
    """
    h, q = _centred(human), _centred(probs[:, : human.shape[1]])
    products = {lag: (h * np.roll(q, -lag, axis=0)).sum(axis=1) for lag in (0, *_LAGS)}
    lag = max(products, key=lambda lag: products[lag].sum())
    if lag == 0 or _z_score(products[lag] - products[0]) < _CONVINCING_Z:
        return None
    return lag if _relation(human, np.roll(probs, -lag, axis=0)).z > _CONVINCING_Z + 0.5 else None


def _is_unrelated(human: Floats, probs: Floats) -> bool:
    """Say whether the predictions show no relation to the gold, although they vary as if they had one.

    There must be enough items to rule out a useful relation. A calibrated model that varies `spread` times as much as
    the gold correlates with it by `spread`.
    """
    if len(human) < 10 * _FEWEST_ITEMS:
        return False
    found = _relation(human, probs)
    margin = 3 * found.sd
    return found.r < margin and found.r + margin < _WEAKEST_USEFUL and max(found.r, 0) + margin < found.spread / 2


def _in_fixed_order(aligned: Aligned, rows: Indices) -> tuple[Floats, Floats, list[int]]:
    """Return enough of these rows to judge by, of the gold and of the predictions, and the label in each column.

    The columns follow the scale or else the labels' names, so that no order in a file can decide a tie in an alarm.
    """
    gold, labels, rows = aligned.task.full, aligned.task.labels, rows[sample_rows(len(rows), _ENOUGH_ITEMS)]
    if gold.right is None and gold.scale is None:  # a built-in task has but one order
        return gold.human[rows], aligned.probs[rows], list(range(len(labels)))
    order = list(gold.scale or sorted(range(len(labels)), key=labels.__getitem__))
    return gold.human[rows][:, order], aligned.probs[rows][:, order], order


def _label_order_warning(aligned: Aligned, split: str) -> str | None:
    """Return a warning if another order of the labels fits the items of a split far better."""
    task, (human, probs, order) = aligned.task, _in_fixed_order(aligned, aligned.covered(split))
    labels, scale = [task.labels[index] for index in order], task.full.scale
    if scale:
        columns = _better_order_on_scale(human, probs, catalogue.scale_positions(task.full), labels)
    else:
        columns = _better_order(human, probs)
    if columns is None:
        return None
    found = f"the label order looks wrong: another fits the {split} items far better."
    if len(columns) == 2 or (scale and _is_opposed(human, probs)):
        found += " The predictions are opposed to the gold, as negated logits would be too."
    if aligned.list_order is None:
        moves = [f"{labels[old]} fits {labels[new]}" for new, old in enumerate(columns) if new != old]
        return f"{found} What is named {', '.join(moves[:10])}. Check how your script names its model's outputs."
    names = [label[0] for label in labels] if task.labels == NLI_LABELS else labels
    meant = {order[column]: name for column, name in zip(columns, names, strict=True)}
    flag = shlex.quote(",".join(meant[label] for label in aligned.list_order))
    return f"{found} If that is your model's order, pass --label-order {flag}. Nothing was reordered."


def mismatch_warning(aligned: Aligned, split: str) -> str | None:
    """Return a warning if the predictions look shifted, in another label order, negated or unrelated.

    At most one cause is named, since each of these faults also looks a little like the others.
    """
    rows = aligned.covered(split)
    if len(rows) < _FEWEST_ITEMS:
        return None
    as_written = rows if aligned.written_at is None else rows[aligned.written_at[rows].argsort()]
    human, probs, _ = _in_fixed_order(aligned, as_written[:_ENOUGH_ITEMS])
    if lag := _better_lag(human, probs):
        place = f"{counted(abs(lag), 'row')} {'below' if lag > 0 else 'above'}"
        return (
            f"the predictions look unrelated to the gold, and shifted: each item fits the prediction {place} its own. "
            "Check how uids and outputs are paired."
        )
    human, probs, _ = _in_fixed_order(aligned, rows)
    opposed = _is_opposed(human, probs)
    # Dev is asked first, so that test votes choose no setting where that can be helped.
    splits_to_try = ["dev", split] if len(aligned.covered("dev")) >= _DEV_ITEMS_FOR_ALARM else [split]
    # With two labels, or on a scale, the reversed order is itself opposed to the gold.
    if not opposed or probs.shape[1] == 2 or aligned.task.full.scale:
        for each in dict.fromkeys(splits_to_try):
            if warning := _label_order_warning(aligned, each):
                return warning
    if opposed:
        cause = "a flipped score: give P(entailment)" if aligned.is_one_score else "negated logits, or losses"
        return f"the predictions are opposed to the gold: they are high where it is low. Check for {cause}."
    if _is_unrelated(human, probs):
        return (
            "the predictions look unrelated to the gold: they fit their own items no better than any others. Unless "
            "they are random, check that uids and outputs were not shifted, sorted or shuffled apart."
        )
    return None


def _floor_warning(aligned: Aligned, split: str) -> str | None:
    """Return a warning if a notable part of KL comes from labels that got votes and were given no probability."""
    if "kl" not in metrics_for(aligned.task.full):
        return None
    rows = aligned.covered(split)
    gold, probs = as_distributions(aligned.task.full.take(rows), aligned.probs[rows])
    human = gold.human
    model, is_floored = floored(probs), (probs <= FLOOR) & (human > FLOOR)
    from_floor = float((human[is_floored] * np.log(human[is_floored] / model[is_floored])).sum())
    share = min(1.0, from_floor / max(float(kl_divergence(human, model).sum()), 1e-12))
    items = int(is_floored.any(axis=1).reshape(-1, len(rows)).any(axis=0).sum())
    if share < _NOTABLE_SHARE_OF_KL:
        return None
    if aligned.from_votes:
        remedy = 'The distribution is the mean of the predicted votes. For a better one, give "probs" beside them.'
    elif aligned.has_zero_counts:
        remedy = "Add to each count with --smooth, such as --smooth 1."
    else:
        remedy = "Save unrounded probabilities or logits. If they are unrounded, the model is far too sure."
    return (
        f"{share:.0%} of KL comes from the {FLOOR:g} floor: on {counted(items, 'item')}, a label that got votes has "
        f"probability 0. {remedy}"
    )


def _beats_vote_noise(gold: Split, probs: Floats, main_metric: str) -> str | None:
    """Return a reason if the predictions are clearly closer to the votes than their true distributions could be.

    The measure is JSD where that ranks systems, and else KL. With few votes it is always KL, since on JSD an honest but
    overconfident system beats the truth. The margin allows for error in the vote noise, and for luck on few items.
    """
    if gold.vote_totals is None:
        return None
    key = "jsd" if main_metric == "jsd" and not has_few_votes(gold) else "kl"
    value, margin = catalogue.per_item_values(gold, probs, keys=[key])[key].mean(), 0.75 - 3 / np.sqrt(len(gold))
    # KL is below χ², and JSD below √(χ² / 2), and χ² has a known mean. So most runs are cleared without a fit.
    chi_squared = (gold.human.shape[1] - 1) / gold.vote_totals.clip(1)
    bound = (np.sqrt(chi_squared / 2) if key == "jsd" else np.log1p(chi_squared)).mean()
    if value < margin * bound and (noise := noise_on(gold, [key])) and value < margin * noise[key]:
        title = catalogue.METRICS[key].title
        return f"{title} {value:.4f} is well below the {noise[key]:.4f} that vote noise gives a perfect predictor"
    return None


def _chance_of_a_copy(gold: Split, probs: Floats) -> PerItem:
    """Return, at most, how often an item's votes would split exactly as an honest, undecided prediction says.

    It is the multinomial's highest probability, by Stirling's formula. That is never above a half, which a coin reaches
    on two votes, and which is assumed where the votes are not counted.
    """
    if gold.vote_totals is None:
        return np.full(len(gold), 0.5 if gold.human.shape[1] > 1 else 0.0)
    counts = probs * gold.vote_totals[:, None]
    factors = np.where(counts > 0.5, 2 * np.pi * counts, 1)
    log_chance = np.log(2 * np.pi * gold.vote_totals) - np.log(factors).sum(axis=1)
    is_possible = np.abs(counts - counts.round()).max(axis=1) < 1e-3
    return np.where(is_possible, np.minimum(np.exp(log_chance / 2), 0.5), 0.0)


def _copies_the_gold(gold: Split, probs: Floats) -> str | None:
    """Return a reason if many predictions equal the gold, and more than luck explains.

    Any confident model matches unanimous items, so those do not count.
    """
    is_copy = np.abs(gold.human - probs[:, : gold.human.shape[1]]).max(axis=1) < 1e-6
    is_disputed = (gold.human.max(axis=1) < 0.999) & (gold.human.max(axis=1) > 0.001)
    copies = int((is_copy & is_disputed).sum())
    if copies < max(3, 0.1 * is_disputed.sum()):
        return None
    luck = _chance_of_a_copy(gold, probs)[probs.max(axis=1) < 0.999]
    is_suspect = is_copy.all() or copies > luck.sum() + 1 + 3 * np.sqrt(luck @ (1 - luck))
    return f"{copies:,} predictions are exact copies of the gold" if is_suspect else None


def _votes_copy_the_gold(aligned: Aligned, rows: Indices) -> str | None:
    """Return a reason if the predicted votes split exactly as the gold's do on nearly all disputed items."""
    if aligned.votes is None:
        return None
    human = aligned.task.full.human[rows]
    is_copy = np.abs(aligned.votes.take(rows).shares(*human.shape) - human).max(axis=1) < 0.01  # gold is rounded
    is_disputed = ((human > 0) & (human < 1)).any(axis=1)
    copies = int((is_copy & is_disputed).sum())
    if copies < max(_FEWEST_ITEMS, _TOO_MANY_SPLITS_RIGHT * is_disputed.sum()):
        return None
    return f"the predicted votes split exactly as the gold's on {copies:,} of the {is_disputed.sum():,} disputed items"


def too_good(aligned: Aligned, rows: Indices) -> str | None:
    """Return the reason why the predictions on these rows look copied from the gold, or None if they do not."""
    # Who votes is no matter of chance to a run that predicts each annotator, so vote noise does not bound their mean.
    if (reason := _votes_copy_the_gold(aligned, rows)) or aligned.from_votes.issuperset(rows.tolist()):
        return reason
    gold, probs = as_distributions(aligned.task.full.take(rows), aligned.probs[rows])
    if "pearson" in metrics_for(gold) and (r := pearson(gold.human[:, 0], probs[:, 0])) > 0.95:
        return f"Pearson's r is {r:.3f}, where a model trained on UNLI reaches about 0.68"
    return _beats_vote_noise(gold, probs, aligned.task.main_metric) or _copies_the_gold(gold, probs)


def warnings_about(submission: Submission) -> list[str]:
    """Return the warnings of one run: those from reading it, and those from holding it against the gold."""
    found = list(submission.warnings)
    for name, aligned in submission.tasks.items():
        if mismatch := mismatch_warning(aligned, submission.split):
            found.append(f"{name}: {mismatch}")
        if floor := _floor_warning(aligned, submission.split):
            found.append(f"{name}: {floor}")
        if aligned.task.main_metric == ANNOTATOR_ERROR and aligned.votes is None:
            found.append(f"{name}: is ranked by {ANNOTATOR_ERROR}, which needs each annotator's vote. {VOTES_EXAMPLE}")
        if reason := too_good(aligned, aligned.covered(submission.split)):
            found.append(f"{name}: too good to be true: {reason}. Did gold labels reach the predictions?")
    return found


def attributed(name: str, warnings: Sequence[str]) -> list[str]:
    """Return the warnings, each beginning with `name`, so that among several runs it is clear whose they are."""
    return [warning if warning.startswith(name) else f"{name}: {warning}" for warning in warnings]


def warnings_about_runs(system: System) -> list[str]:
    """Return the warnings of a system's runs. Those of several runs say whose they are, and whether two are alike."""
    if len(system.runs) == 1:
        return warnings_about(system.runs[0])
    found = [line for run in system.runs for line in attributed(run.name, warnings_about(run))]
    for task in system.tasks:
        (runs,) = on_shared_items([system], task)
        rows = runs[0].covered(system.split)
        if any(len(run.tasks[task].covered(system.split)) > len(rows) for run in system.runs):
            found.append(f"{system.name}: {task} is scored on the {counted(len(rows), 'item')} that all runs cover.")
        if len({run.votes is None for run in runs}) > 1:
            found.append(f"{system.name}: has no {ANNOTATOR_ERROR} on {task}, as only some of its runs predict votes.")
        if len({(run.probs[rows].tobytes(), run.votes and run.votes.label.tobytes()) for run in runs}) < len(runs):
            found.append(f"{system.name}: has identical runs on {task}. If a file is a copy, the sd is too small.")
    return list(dict.fromkeys(found))


def warnings_about_systems(systems: Sequence[System]) -> list[str]:
    """Return the warnings of several systems, each of which says whose it is."""
    found = []
    for system in systems:
        lines = warnings_about_runs(system)
        found += attributed(system.runs[0].name, lines) if len(system.runs) == 1 else lines
    return list(dict.fromkeys(found))


def track_that_saw_the_votes(system: System) -> str | None:
    """Return a track of the system's runs that allows fitting on votes of the scored split, if they have one."""
    tracks = (run.track.removesuffix(" or wider") for run in system.runs)
    return next((track for track in tracks if system.split in _SPLITS_WITH_SEEN_VOTES.get(track, ())), None)


def seen_votes_warning(system: System, track: str) -> str:
    """Return the warning for a system whose `track` allows fitting on the votes that it is scored against."""
    remedy = "" if track == OPEN else " Compare systems on the test split."
    return (
        f"{system.name}: its track is {track}, so it may have been fitted or chosen on votes of the {system.split} "
        f"split, which would flatter it.{remedy}"
    )
