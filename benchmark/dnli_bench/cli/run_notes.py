"""What `baseline` and `predict` say on stderr about a run."""

from pathlib import Path
from typing import Any

from dnli_bench.cli.output import warn
from dnli_bench.predictions.meta import UNKNOWN_TRACK
from dnli_bench.progress import note
from dnli_bench.text import some


def _track_line(meta: dict[str, Any]) -> str:
    """Return the sentence that gives a run's track, as far as it is known."""
    if not (unknown := meta.get("unknown_tracks")):
        return f"Track: {meta['track']}."
    least = "unknown" if meta["track"] == UNKNOWN_TRACK else f"{meta['track']} or wider"
    return f"Track: {least}, since the track of {some(unknown)} is unknown."


def report_answers(meta: dict[str, Any]) -> None:
    """Print, for each language model of a run, how many answers were unusable and what its requests cost."""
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
    """Print where a run was written, its track, what was fitted, and its warnings."""
    note(f"Wrote {path} and its meta file. {_track_line(meta)}")
    report_answers(meta)
    for name, task in meta.get("tasks", {}).items():
        for key in ("temperature", "dropout", "cross_validated"):
            if key in task["fitted"]:
                what = f"cross-validated {task['fitted']['objective'].upper()}" if key == "cross_validated" else key
                note(f"{name}: {what} {task['fitted'][key]:.6g}")
    if any(model.get("zero_shot_on_alpha") for model in meta["models"]):
        note("αNLI is zero-shot here: an NLI checkpoint's entailment minus contradiction logit.")
    fits = [task["fitted"] for task in meta.get("tasks", {}).values()]
    if split == "dev" and any(fit and "files" not in fit for fit in fits):
        note("These scores are on the items that were fitted on, so expect somewhat worse on test.")
    warn(meta["warnings"])
