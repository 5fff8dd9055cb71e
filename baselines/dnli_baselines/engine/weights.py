"""Reading a checkpoint's weights into a network, with its adapter merged in if it has one."""

import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import safe_open

from dnli_baselines.engine import adapters
from dnli_baselines.engine.checkpoint import Checkpoint, explain_load_errors, file_of, output_columns
from dnli_bench.errors import InputError
from dnli_bench.records.labels import NLI_LABELS, usual_label
from dnli_bench.text import counted, some


def _from_pretrained(checkpoint: Checkpoint, auto: Any, **options: Any) -> tuple[Any, Any]:
    """Return the network that the class `auto` loads from a whole checkpoint, and transformers' report on it."""
    options |= {"trust_remote_code": False, "output_loading_info": True}
    with explain_load_errors(checkpoint.name), tempfile.TemporaryDirectory() as view:
        if not file_of(checkpoint.name, checkpoint.revision, adapters.CONFIG_FILE):
            return tuple(auto.from_pretrained(checkpoint.name, revision=checkpoint.revision, **options))
        # Merged weights are often published beside their adapter, which transformers would then add a second time.
        for path in checkpoint.weight_files[0].parent.iterdir():
            if path.name != adapters.CONFIG_FILE:
                Path(view, path.name).symlink_to(path.resolve())
        return tuple(auto.from_pretrained(view, **options))


def load_network(checkpoint: Checkpoint, auto: Any, **options: Any) -> tuple[Any, list[str]]:
    """Return the network that the class `auto` makes of a checkpoint, and the names of the weights that are new.

    A weight is new, and so random, if the checkpoint lacks it or holds it in another shape.
    """
    if not checkpoint.adapter or not checkpoint.base:
        network, report = _from_pretrained(checkpoint, auto, **options)
        return network, sorted(report["missing_keys"])
    with explain_load_errors(checkpoint.name), torch.device("meta"):
        adapters.check_fits(checkpoint.adapter, auto.from_config(checkpoint.config))
    labels = {"id2label": checkpoint.config.id2label, "label2id": checkpoint.config.label2id}
    network, report = _from_pretrained(checkpoint.base, auto, **options | labels | {"ignore_mismatched_sizes": True})
    adapters.merge(checkpoint.adapter, network)
    untrained = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    return network, sorted(untrained - checkpoint.adapter.shapes.keys())


def load_weights(checkpoint: Checkpoint, *, multiple_choice: bool, **overrides: Any) -> tuple[Any, list[str]]:
    """Return a classifier in float32, whatever was stored, and the names of its weights that are new and random."""
    family = checkpoint.config.model_type
    if multiple_choice and type(checkpoint.config) not in transformers.MODEL_FOR_MULTIPLE_CHOICE_MAPPING:
        raise InputError(
            f"{checkpoint.name}: transformers has no multiple-choice class for the {family} family, and training on "
            "αNLI or other choices needs one. Start from a BERT, RoBERTa or DeBERTa checkpoint. An NLI checkpoint of "
            "any family predicts αNLI zero-shot, without training."
        )
    if not multiple_choice and type(checkpoint.config) not in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
        raise InputError(
            f"{checkpoint.name}: transformers has no sequence-classification class for the {family} family. Choose "
            "another checkpoint."
        )
    if checkpoint.adapter and (multiple_choice != checkpoint.is_multiple_choice or "id2label" in overrides):
        raise InputError(
            f"{checkpoint.name}: an adapter cannot be given another head. Start from {checkpoint.adapter.base_name}."
        )
    auto = (
        transformers.AutoModelForMultipleChoice if multiple_choice else transformers.AutoModelForSequenceClassification
    )
    return load_network(checkpoint, auto, dtype=torch.float32, **overrides)


def load_trained(checkpoint: Checkpoint) -> Any:
    """Return a classifier that is ready to predict. A graded head, if it has one, is its last output."""
    # Eager attention sends every dropout through one function, which `dropout.LiveDropout` takes over.
    network, untrained = load_weights(
        checkpoint, multiple_choice=checkpoint.is_multiple_choice, attn_implementation="eager"
    )
    if untrained:
        raise InputError(
            f"{checkpoint.name}: the classification head is untrained ({some(untrained, 3)} not in the checkpoint), so "
            "its output would be random. Choose an NLI checkpoint, or fine-tune this one with --train."
        )
    if checkpoint.graded_head and (last := adapters.last_dense(network)):
        file, name = checkpoint.graded_head
        with safe_open(file, "pt") as stored:
            parts = {part: stored.get_tensor(f"{name}.{part}").float() for part, _ in last.named_parameters()}
        adapters.add_output(last, parts)
    return network.eval().requires_grad_(False)


def require_columns(checkpoint: Checkpoint, labels: tuple[str, ...]) -> list[int]:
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
        remedy = 'Put a config.json beside its two files, such as {"id2label": {"0": "entailment", "1": …}}'
    raise InputError(
        f"{checkpoint.name}: its outputs are named {some(names)}, which does not say which is {wanted}. {remedy}, or "
        "choose another checkpoint."
    )
