"""A classification checkpoint as a Model: which texts it is shown, and which output is which label."""

from typing import Any

import numpy as np

from dnli_baselines.engine.checkpoint import Checkpoint, output_columns
from dnli_baselines.engine.runner import Engine, load_trained
from dnli_baselines.models.model import Items, Spec, log_softmax, segments_of
from dnli_baselines.settings import EngineSettings, Sampling
from dnli_bench.data import Floats
from dnli_bench.data.built_in import can_be_ranked
from dnli_bench.data.labels import NLI_LABELS, usual_label
from dnli_bench.data.task import ABDUCTIVE, Inputs
from dnli_bench.io.errors import InputError
from dnli_bench.io.messages import counted, some
from dnli_bench.predictions.writing import NO_SOFT_LABELS


def _require_columns(checkpoint: Checkpoint, labels: tuple[str, ...]) -> list[int]:
    """Return `output_columns`, or raise an error that says why there are none."""
    if (columns := output_columns(checkpoint, labels)) is not None:
        return columns
    load_trained(checkpoint)  # an untrained head is the likelier cause, and has another remedy
    names, wanted = checkpoint.label_names, some(labels, 10)
    if len(names) != len(labels):
        is_binary_nli = len(names) == 2 and labels == NLI_LABELS and "entailment" in map(usual_label, names)
        fault = (
            f"a two-label NLI model ({some(names)}) cannot tell neutral from contradiction"
            if is_binary_nli
            else f"it has {counted(len(names), 'output')} ({some(names)}) where the task has {wanted}"
        )
        raise InputError(
            f"{checkpoint.name}: {fault}. Choose a checkpoint with {len(labels)} labels, or fine-tune this one with "
            "--train."
        )
    remedy = 'Save a copy with the right names under "id2label" in config.json'
    if checkpoint.adapter:
        remedy = 'Put a config.json beside its files, such as {"id2label": {"0": "entailment", "1": …}}'
    raise InputError(
        f"{checkpoint.name}: its outputs are named {some(names)}, which does not say which is {wanted}. {remedy}, or "
        "choose another checkpoint."
    )


class Classifier:
    """The model of a checkpoint with a head for sequence classification or for multiple choice.

    One that is `just_trained` belongs to this run, which therefore also reports the texts that its training cut.
    """

    members = ()

    def __init__(
        self, checkpoint: Checkpoint, settings: EngineSettings, name: str | None = None, *, just_trained: bool = False
    ) -> None:
        self.checkpoint, self.name, self._just_trained = checkpoint, name or checkpoint.name, just_trained
        self.engine, self._history = Engine(checkpoint, settings), checkpoint.history
        self.track: str = self._history.get("track", NO_SOFT_LABELS)
        self._truncated: dict[str, int] = {}
        self._first_cut: dict[str, str] = {}
        self._task_answers: dict[tuple[Items, Sampling | None], Floats] = {}
        self._zero_shot = self._unguarded = False

    @property
    def has_graded_head(self) -> bool:
        return self.checkpoint.graded_head is not None

    def _output_matrix(self, inputs: Inputs) -> Floats:
        """Return the matrix from the network's outputs to the task's logits or, for αNLI, to a hypothesis's logit."""
        names, abductive = self.checkpoint.label_names, inputs.fields == ABDUCTIVE
        if self.checkpoint.is_multiple_choice:
            if not abductive:
                raise InputError(f"{self.name}: a multiple-choice checkpoint predicts only --task chaosnli-alpha.")
            return np.ones((1, 1))
        labels = NLI_LABELS if abductive else inputs.labels
        outputs = len(names) + 1 if self.has_graded_head else len(names)
        matrix = np.eye(outputs)[:, _require_columns(self.checkpoint, labels)]
        if not abductive:
            return matrix
        self._zero_shot = True
        return matrix[:, [0]] - matrix[:, [2]]  # entailment minus contradiction

    def _record_truncation(self, items: Items, inputs: int) -> None:
        """Count those of the engine's last `inputs` that were cut, and remember where the first came from."""
        if not (cut := self.engine.truncated):
            return
        earlier = 0 if items.keys else self._truncated.get(items.what, 0)  # new texts add up
        self._truncated[items.what] = earlier + len(cut)
        if items.places:
            self._first_cut.setdefault(items.what, items.places[cut[0] * len(items) // inputs])

    def passes(self, items: Items, sampling: Sampling | None) -> Floats:
        """Return logits, (passes, n, labels), in the task's label order."""
        if (items, sampling) in self._task_answers:
            return self._task_answers[items, sampling]
        matrix = self._output_matrix(items)
        flat = [segments for item in segments_of(items) for segments in item]
        outputs = self.engine.logits(flat, sampling, f"{self.name} on {items.what}")
        self._record_truncation(items, len(flat))
        if can_be_ranked(items.task) and "guarded" in self._history and items.task not in self._history["guarded"]:
            self._unguarded = True
        logits = (outputs @ matrix).reshape(len(outputs), len(items), -1)
        if items.graded and self.has_graded_head:
            # The graded head gives the odds of entailment, and the other head shares out the rest.
            logits = np.concatenate([outputs[..., -1:], log_softmax(logits[..., 1:])], axis=-1)
        if items.keys:  # a task is asked for twice: to fit, and to predict
            self._task_answers[items, sampling] = logits
        return logits

    def log_probs(self, items: Items) -> Floats:
        return log_softmax(self.passes(items, None)[0])

    def _settings(self) -> dict[str, Any]:
        """Return the settings that affect the logits, which both the spec and the facts record."""
        engine = self.engine
        settings = {
            "dtype": engine.settings.dtype,
            "max_length": engine.max_length,
            "batch_tokens": engine.batch_tokens,
        }
        return settings | {"graded_head": True} if self.has_graded_head else settings

    def spec(self) -> Spec:
        return {"kind": "classifier", **self.checkpoint.spec(), **self._settings()}

    def _warnings(self) -> list[str]:
        """Return a sentence for each set of texts of which some were cut."""
        warnings = []
        if self._just_trained and (cut := self._history["truncated"] + self._history["select_truncated"]):
            limit = min(self._history["max_length"], self.checkpoint.max_length)
            cause = "the recipe's max_length" if limit < self.checkpoint.max_length else "the model's limit"
            warnings.append(f"training: {counted(cut, 'input')} cut to {limit} tokens, {cause}.")
        for what, cut in self._truncated.items():
            first = f" The first is {self._first_cut[what]}." if what in self._first_cut else ""
            warnings.append(
                f"{what}: {counted(cut, 'input')} cut to {self.engine.max_length} tokens for {self.name}.{first}"
            )
        return warnings

    def facts(self) -> dict[str, Any]:
        config, unknown = self.checkpoint.config.to_dict(), list(self._history.get("unknown_tracks", ()))
        if self._unguarded:  # it was trained for other gold, so nobody looked for this task's items in its data
            unknown.append(self.name)
        training = {"training": self._history} if self._history else {}
        return {
            **self.checkpoint.facts(),
            **self._settings(),
            "checkpoint": self.name,
            "own_dropout": {key: rate for key, rate in config.items() if "drop" in key and isinstance(rate, float)},
            "device": self.engine.device.type,
            "truncated": dict(self._truncated),
            "zero_shot_on_alpha": self._zero_shot,
            **training,
            "unknown_tracks": unknown,
            "warnings": self._warnings(),
        }

    def parameters_per_item(self, items: Items) -> int | None:
        return self.checkpoint.parameters
