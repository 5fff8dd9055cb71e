"""What `baseline` and `predict` say on stderr about a run."""

import statistics
from pathlib import Path
from typing import Any

from dnli_bench.cli.output import warn
from dnli_bench.predictions.meta import UNKNOWN_TRACK
from dnli_bench.progress import note
from dnli_bench.scoring import Score
from dnli_bench.text import some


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


def summarise_seeds(scores: list[Score]) -> None:
    for name in scores[0].tasks:
        if "jsd" in scores[0].tasks[name].metrics:
            values = [score.tasks[name].metrics["jsd"].value or 0.0 for score in scores]
            mean, sd = statistics.mean(values), statistics.stdev(values)
            note(f"{name}: JSD {mean:.4f} ± {sd:.4f} over {len(values)} seeds; best {min(values):.4f}")
