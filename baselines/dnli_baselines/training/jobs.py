"""From a task's training data to one fine-tuning: its examples, and what the trained model will record of them."""

import numpy as np
import torch

from dnli_baselines.engine.checkpoint import Checkpoint, history_of, output_columns
from dnli_baselines.models.classifier import segments_of
from dnli_baselines.models.model import Items, Model, listed_in_facts
from dnli_baselines.training.data import TrainingData, is_alpha
from dnli_baselines.training.fine_tuning import Examples, Job
from dnli_bench.data.task import Task
from dnli_bench.io.errors import UsageError
from dnli_bench.io.messages import note
from dnli_bench.predictions.writing import NO_SOFT_LABELS, widest

_LEAST_FOR_A_HEAD = 0.005  # steps × learning rate: about how far Adam can move a weight, which starts near 0.02


def job_for(
    start: Checkpoint, task: Task, data: TrainingData, device: torch.device, seed: int, teacher: Model | None
) -> Job:
    """Describe the training of `start` on the training set's own labels, or on those that a teacher gives it."""
    rows, schedule, earlier = data.of(task), data.recipe_for(task).schedule, history_of(start)
    targets, tracks = rows.targets, [rows.track, earlier.get("track", NO_SOFT_LABELS)]
    unknown = earlier.get("unknown_tracks", [])
    if teacher:
        if rows.is_graded:
            raise UsageError("A student learns its teacher's labels alone. Leave out the files with graded labels.")
        targets = np.exp(teacher.log_probs(Items.of(rows.inputs, "the training set")))
        tracks.append(teacher.track)
        unknown = [*unknown, *listed_in_facts([teacher], "unknown_tracks")]
    facts = {
        "track": widest(tracks),
        "start": start.name,
        "revision": start.revision,
        "soft_labels": not np.isin(targets, (0, 1)).all(),
        **rows.facts,
        "guarded": [name for name in rows.facts["guarded"] if name in earlier.get("guarded", [name])],
    }
    if unknown:
        facts["unknown_tracks"] = unknown
    labels = None if is_alpha(task) else task.labels
    steps = schedule.steps_for(len(targets))
    if labels and output_columns(start, labels) is None and steps * schedule.learning_rate < _LEAST_FOR_A_HEAD:
        remedy = "Give more rows" if data.recipe.name == "encoder" else "Try --recipe encoder"
        note(f"warning: {start.name}: {steps} steps at this rate barely train a new head. {remedy}.")
    train = Examples(segments_of(rows.inputs), targets, labels)
    select = Examples(segments_of(rows.select_inputs), rows.select_targets, labels)
    return Job(start, train, select, schedule, seed, device, facts)
