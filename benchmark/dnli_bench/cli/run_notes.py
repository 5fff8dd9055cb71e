"""What `baseline` and `predict` say on stderr about a run."""

import statistics
from pathlib import Path
from typing import Any

from dnli_bench.cli.output import warn
from dnli_bench.metrics.catalogue import METRICS
from dnli_bench.predictions.meta import UNKNOWN_TRACK
from dnli_bench.progress import note
from dnli_bench.scoring import Score
from dnli_bench.text import counted, some


def _track_line(meta: dict[str, Any]) -> str:
    if not (unknown := meta.get("unknown_tracks")):
        return f"Track: {meta['track']}."
    least = "unknown" if meta["track"] == UNKNOWN_TRACK else f"{meta['track']} or wider"
    return f"Track: {least}, since the track of {some(unknown)} is unknown."


def report_answers(meta: dict[str, Any]) -> None:
    """Each language model's accounts."""
    usages = {}
    for model in (model for model in meta["models"] if "answers" in model):
        for what, account in model["answers"].items():
            shares = f"{account['unusable']:.1%} of {account['answers']:,} answers unusable"
            if "outside" in account:
                shares += f"; {account['outside']:.1%} of the probability outside the options"
            note(f"{model['checkpoint']} on {what}: {shares}.")
        usages[model["checkpoint"]] = model["usage"]
    for name, usage in usages.items():
        sent = f" ({usage['sent']:,} sent now)" if "sent" in usage else ""
        tokens = f"{usage['prompt_tokens']:,} tokens in and {usage['completion_tokens']:,} out"
        note(f"{name}: {usage['requests']:,} requests{sent}, {tokens}.")
        if changes := usage.get("changes"):
            note(f"{name}: changes to its requests: {'; '.join(changes)}.")


def report_run(meta: dict[str, Any], path: Path, split: str = "test") -> None:
    note(f"Wrote {path} and its meta file. {_track_line(meta)}")
    report_answers(meta)
    for name, task in meta.get("tasks", {}).items():
        for key in ("temperature", "dropout", "cross_validated"):
            if key in task["fitted"]:
                what = f"cross-validated {task['fitted']['objective'].upper()}" if key == "cross_validated" else key
                note(f"{name}: {what} {task['fitted'][key]:.6g}")
    if any(model.get("zero_shot_on_alpha") for model in meta["models"]):
        note("αNLI is zero-shot here: an NLI checkpoint's entailment minus contradiction logit.")
    if split == "dev" and any(t["fitted"] and "files" not in t["fitted"] for t in meta.get("tasks", {}).values()):
        note("These scores are on the items that were fitted on, so expect somewhat worse on test.")
    warn(meta["warnings"])


def summarise_runs(scores: list[Score], noun: str) -> None:
    """Give each task's mean and standard deviation over the runs, each of which has its own `noun`."""
    for name in scores[0].tasks:
        key = "jsd" if "jsd" in scores[0].tasks[name].metrics else "pearson"
        values = [score.tasks[name].metrics[key].value for score in scores if name in score.tasks]
        if len(defined := [value for value in values if value is not None]) > 1:
            mean, sd = statistics.mean(defined), statistics.stdev(defined)
            best, title = min(defined) if key == "jsd" else max(defined), METRICS[key].title
            note(f"{name}: {title} {mean:.4f} ± {sd:.4f} over {counted(len(defined), noun)}; best {best:.4f}")


def warn_of_dependent_runs(metas: list[dict[str, Any]], scores: list[Score]) -> None:
    """Say when the runs of --runs are not independent draws, since their spread is then too small."""
    if len(scores) < 2:
        return
    if all(score.tasks == scores[0].tasks for score in scores):
        warn(["All runs have the same scores: nothing here depends on the seed. To train anew, add --fine-tune."])
    for name in metas[0]["tasks"]:
        first, second = ([meta["models"][at] for at in meta["tasks"][name]["models"]] for meta in metas[:2])
        trained = [[model["sha256"] for model in models if "training" in model] for models in (first, second)]
        # A model that has the same place in both runs was named by the user, and is no draw.
        if shared := {model for at, model in enumerate(trained[1]) if model in trained[0][at + 1 :]}:
            size = len(trained[0])
            warning = (
                f"Neighbouring runs share {len(shared)} of their {size} trained models, since members' seeds count up "
                f"too. So the ± is too small. For independent runs, give each its own --seed: 0, {size}, {2 * size}, …"
            )
            warn([warning])
            return
