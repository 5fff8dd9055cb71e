"""A checkpoint as a predictor for a task: which texts it is shown, and which output is which label."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnli_baselines.engine.batches import Segments
from dnli_baselines.engine.checkpoint import Checkpoint, load_trained, output_columns
from dnli_baselines.engine.history import history_of
from dnli_baselines.engine.runner import Engine
from dnli_baselines.engine.settings import EngineSettings, Sampling
from dnli_bench.arrays import Floats
from dnli_bench.board.tracks import TRACKS
from dnli_bench.errors import InputError
from dnli_bench.records.labels import NLI_LABELS, label_index
from dnli_bench.tasks.inputs import ABDUCTIVE, Inputs
from dnli_bench.tasks.task import Task
from dnli_bench.text import counted, some


def segments_of(inputs: Inputs) -> list[list[Segments]]:
    """For each item, the network's inputs: one, or one for each αNLI hypothesis."""
    if inputs.fields == ABDUCTIVE:
        return [[(f"{first} {guess}", second) for guess in guesses] for first, second, *guesses in inputs.texts]
    return [[texts] for texts in inputs.texts]


class Predictor:
    def __init__(self, checkpoint: Checkpoint, settings: EngineSettings, name: str | None = None) -> None:
        self.checkpoint, self.name = checkpoint, name or checkpoint.name
        self.engine = Engine(checkpoint, settings)
        self.warnings: list[str] = []
        self._history = history_of(checkpoint)
        self.track: str = self._history.get("track", TRACKS[0])
        self._truncated: dict[str, int] = {}
        self._zero_shot = False

    def _readout(self, inputs: Inputs) -> Floats:
        """The matrix that takes the network's outputs to the task's logits (for αNLI, to one hypothesis's logit)."""
        names, abductive = self.checkpoint.label_names, inputs.fields == ABDUCTIVE
        if self.checkpoint.is_multiple_choice:
            if not abductive:
                raise InputError(f"{self.name}: a multiple-choice checkpoint predicts only --task chaosnli-alpha.")
            return np.ones((1, 1))
        labels = NLI_LABELS if abductive else inputs.labels
        if (columns := output_columns(self.checkpoint, labels)) is None:
            load_trained(self.checkpoint)  # an untrained head is the likelier cause, and has another remedy
            unknown = [name for name in names if label_index(name, labels) is None]
            raise InputError(
                f"{self.name}: its outputs are named {some(names)}, which "
                f"{'does not say which is' if unknown else 'is not'} {some(labels, 10)}. Save a copy with the right "
                'names under "id2label" in config.json, or choose another checkpoint.'
            )
        readout = np.eye(len(names))[:, columns]
        self._zero_shot |= abductive
        return readout[:, [0]] - readout[:, [2]] if abductive else readout

    def passes(self, inputs: Inputs, sampling: Sampling | None = None, what: str = "") -> Floats:
        """(passes, n, labels), in the task's label order."""
        if not inputs.fields:
            raise InputError(
                "The gold holds no texts to predict from. Add premise and hypothesis (or text) to each item."
            )
        readout = self._readout(inputs)
        flat = [segments for item in segments_of(inputs) for segments in item]
        outputs = self.engine.logits(flat, sampling, f"{self.name} on {what}")
        if (cut := self.engine.truncated) and what not in self._truncated:
            self._truncated[what] = cut
            self.warnings.append(
                f"{what}: {counted(cut, 'input')} cut to {self.engine.max_length} tokens for {self.name}."
            )
        return (outputs @ readout).reshape(len(outputs), len(inputs), -1)

    def logits(self, task: Task) -> Floats:
        found: Floats = self.passes(task.full.inputs, None, task.name)[0]
        return found

    def present(self, task: Task) -> NDArray[np.bool_]:
        return np.ones(len(task.full), dtype=bool)

    def describe(self) -> dict[str, Any]:
        config = self.checkpoint.config.to_dict()
        return {
            "checkpoint": self.name,
            "revision": self.checkpoint.revision,
            "sha256": self.checkpoint.fingerprint,
            "own_dropout": {key: rate for key, rate in config.items() if "drop" in key and isinstance(rate, float)},
            "device": self.engine.device.type,
            "dtype": self.engine.settings.dtype,
            "max_length": self.engine.max_length,
            "batch_tokens": self.engine.batch_tokens,
            "truncated": self._truncated,
            "zero_shot_on_alpha": self._zero_shot,
            **({"training": self._history} if self._history else {}),
        }
