"""A classification checkpoint as a Model: which texts it is shown, and which output is which label."""

from typing import Any

import numpy as np

from dnli_baselines.engine.batches import Segments
from dnli_baselines.engine.checkpoint import Checkpoint
from dnli_baselines.engine.history import history_of
from dnli_baselines.engine.runner import Engine
from dnli_baselines.engine.settings import EngineSettings, Sampling
from dnli_baselines.engine.weights import require_columns
from dnli_baselines.models.model import Items, Spec, log_softmax
from dnli_bench.arrays import Floats
from dnli_bench.board.tracks import NO_SOFT_LABELS
from dnli_bench.errors import InputError
from dnli_bench.records.labels import NLI_LABELS
from dnli_bench.tasks.catalogue import BENCHMARK
from dnli_bench.tasks.inputs import ABDUCTIVE, Inputs
from dnli_bench.text import counted


def segments_of(inputs: Inputs) -> list[list[Segments]]:
    """For each item, the network's inputs: one, or one for each αNLI hypothesis."""
    if inputs.fields == ABDUCTIVE:
        return [[(f"{first} {guess}", second) for guess in guesses] for first, second, *guesses in inputs.texts]
    return [[texts] for texts in inputs.texts]


class Classifier:
    members = ()

    def __init__(self, checkpoint: Checkpoint, settings: EngineSettings, name: str | None = None) -> None:
        self.checkpoint, self.name = checkpoint, name or checkpoint.name
        self.engine = Engine(checkpoint, settings)
        self._history = history_of(checkpoint)
        self.track: str = self._history.get("track", NO_SOFT_LABELS)
        self._truncated: dict[str, int] = {}
        self._of_tasks: dict[tuple[Items, Sampling | None], Floats] = {}
        self._zero_shot = self._unguarded = False

    @property
    def has_graded_head(self) -> bool:
        return self.checkpoint.graded_head is not None

    def _readout(self, inputs: Inputs) -> Floats:
        """The matrix that takes the network's outputs to the task's logits (for αNLI, to one hypothesis's logit)."""
        names, abductive = self.checkpoint.label_names, inputs.fields == ABDUCTIVE
        if self.checkpoint.is_multiple_choice:
            if not abductive:
                raise InputError(f"{self.name}: a multiple-choice checkpoint predicts only --task chaosnli-alpha.")
            return np.ones((1, 1))
        labels = NLI_LABELS if abductive else inputs.labels
        readout = np.eye(len(names) + self.has_graded_head)[:, require_columns(self.checkpoint, labels)]
        self._zero_shot |= abductive
        return readout[:, [0]] - readout[:, [2]] if abductive else readout

    def passes(self, items: Items, sampling: Sampling | None) -> Floats:
        """Logits, (passes, n, labels), in the task's label order."""
        if (items, sampling) in self._of_tasks:
            return self._of_tasks[items, sampling]
        readout = self._readout(items)
        flat = [segments for item in segments_of(items) for segments in item]
        outputs = self.engine.logits(flat, sampling, f"{self.name} on {items.what}")
        if self.engine.truncated:
            earlier = 0 if items.keys else self._truncated.get(items.what, 0)  # new texts add up
            self._truncated[items.what] = earlier + self.engine.truncated
        self._unguarded |= items.task in BENCHMARK and items.task not in self._history.get("guarded", BENCHMARK)
        logits = (outputs @ readout).reshape(len(outputs), len(items), -1)
        if items.graded and self.has_graded_head:
            # The graded head gives the odds of entailment, and the other head shares out the rest.
            logits = np.concatenate([outputs[..., -1:], log_softmax(logits[..., 1:])], axis=-1)
        if items.keys:  # a task is asked for twice: to fit, and to predict
            self._of_tasks[items, sampling] = logits
        return logits

    def log_probs(self, items: Items) -> Floats:
        return log_softmax(self.passes(items, None)[0])

    def spec(self) -> Spec:
        return {
            "kind": "classifier",
            "checkpoint": self.checkpoint.name,
            "revision": self.checkpoint.revision,
            "sha256": self.checkpoint.fingerprint,
            "dtype": self.engine.settings.dtype,
            "max_length": self.engine.max_length,
            "batch_tokens": self.engine.batch_tokens,
        }

    def facts(self) -> dict[str, Any]:
        config, limit = self.checkpoint.config.to_dict(), self.engine.max_length
        return {
            **{key: value for key, value in self.spec().items() if key != "kind"},
            "checkpoint": self.name,
            "own_dropout": {key: rate for key, rate in config.items() if "drop" in key and isinstance(rate, float)},
            "device": self.engine.device.type,
            "truncated": self._truncated,
            "zero_shot_on_alpha": self._zero_shot,
            **({"training": self._history} if self._history else {}),
            # It was trained for other gold, so nobody looked for this task's items in its training data.
            "unknown_tracks": [self.name] * self._unguarded,
            "warnings": [
                f"{what}: {counted(cut, 'input')} cut to {limit} tokens for {self.name}."
                for what, cut in self._truncated.items()
            ],
        }
