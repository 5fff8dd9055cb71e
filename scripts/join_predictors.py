"""Join saved predictors for different tasks into one, as the built-in predictor `best` was made.

    python scripts/join_predictors.py OUTPUT PREDICTOR...

Each argument is a folder. The predictors must have no task in common, and no weights of their own but adapters.
"""

import json
import shutil
import sys
from pathlib import Path

from dnli_baselines.models.saving import FILE, read_predictor
from dnli_bench.io.files import write_file
from dnli_bench.predictions.writing import widest


def join_predictors(output: Path, folders: list[Path]) -> None:
    """Write a predictor that has every task of the predictors in `folders`, in their order."""
    parts = [json.loads((folder / FILE).read_bytes()) for folder in folders]
    tasks = {name: task for part in parts for name, task in part["tasks"].items()}
    if len(tasks) < sum(len(part["tasks"]) for part in parts):
        sys.exit("Two of the predictors have the same task. Leave one out.")
    if any(part["obstacle"] or part.get("unknown_tracks") for part in parts):
        sys.exit("Only predictors that others can rerun, and whose track is known, can be joined.")
    for folder in folders:
        if (folder / "adapters").exists():
            shutil.copytree(folder / "adapters", output / "adapters", dirs_exist_ok=True)
    joined = parts[0] | {
        "command": " && ".join(part["command"] for part in parts),
        "track": widest(part["track"] for part in parts),
        "tasks": tasks,
    }
    write_file(output / FILE, json.dumps(joined, indent=2) + "\n")
    read_predictor(output)  # this refuses a result that is not a valid predictor


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    join_predictors(Path(sys.argv[1]), [Path(argument) for argument in sys.argv[2:]])
