"""`dnli-bench demo`: the real commands, on the embedded task."""

import contextlib
import json
import re
import shlex
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from dnli_bench.cli.output import say
from dnli_bench.errors import InputError
from dnli_bench.extras import has_extra
from dnli_bench.files import write_file

EXAMPLES = {"demo": ["demo", "demo -o demo-files"]}

_NEGATIONS = {"not", "no", "never", "nobody"}
_STEPS = (
    ("Export the texts for a model.", "tasks export demo -o inputs.jsonl"),
    ("Check what an overconfident word-overlap rule predicted from them.", "validate overlap.jsonl"),
    ("Score it.", "score overlap.jsonl"),
    ("Score the uniform distribution.", "baseline chance --task demo"),
    ("Ask which is better.", "compare chance.jsonl overlap.jsonl"),
)
_ANALYSIS_STEPS = (
    ("Fit a temperature on the dev votes.", "baseline recalibration --from overlap.jsonl"),
    ("Plot what changed.", "report overlap.jsonl recalibration.jsonl -o report.html"),
)


def _overlap_logits(premise: str, hypothesis: str) -> list[float]:
    """Return the logits of a toy model, which sees entailment in shared words and contradiction in negation."""
    given, claimed = (set(re.findall(r"\w+", text.lower())) for text in (premise, hypothesis))
    new, negated = len(claimed - given) / len(claimed), bool((given ^ claimed) & _NEGATIONS)
    return [7 - 14 * new, 3.0, 7.0 if negated else 0.0]


def _predict() -> None:
    """Write the toy model's predictions for the exported items, as a user's own script would."""
    items = map(json.loads, Path("inputs.jsonl").read_text(encoding="utf-8").splitlines())
    rows = [{"uid": item["uid"], "logits": _overlap_logits(item["premise"], item["hypothesis"])} for item in items]
    write_file(Path("overlap.jsonl"), "".join(json.dumps(row) + "\n" for row in rows))


def demo(
    context: typer.Context,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Keep the files in this new folder.")] = None,
) -> None:
    """Tour the commands on a small built-in task. Needs no network and no torch."""
    root = context.find_root()
    if output:
        if output.is_file() or (output.is_dir() and any(output.iterdir())):
            raise InputError(f"{output}: is not an empty folder. Name a new one.")
        write_file(output / "inputs.jsonl", "")
    say("An illustration on 60 invented pairs with model-labelled distributions. Its scores are no benchmark result.")
    steps = [*_STEPS, *_ANALYSIS_STEPS] if has_extra("analysis") else _STEPS
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(output or scratch):
        for purpose, command in steps:
            print(f"\n# {purpose}\n$ dnli-bench {command}", flush=True)
            root.command.main(shlex.split(command), "dnli-bench", standalone_mode=False, obj=f"dnli-bench {command}")
            if command.startswith("tasks export"):
                _predict()
    if not has_extra("analysis"):
        say('\nWith `pip install ".[analysis]"`, the demo also re-calibrates and writes a report.')
    say(f"\nThe files are in {output}." if output else "\nTo keep these files, run `dnli-bench demo -o demo-files`.")
    say("Next, on real data: dnli-bench tasks export chaosnli-m -o inputs.jsonl")
