"""Finding a checkpoint, identifying it by content, and loading it without surprises."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, GatedRepoError, LocalEntryNotFoundError, RevisionNotFoundError

from dnli_baselines.engine.cache import key_of
from dnli_bench.errors import DnliError, InputError, UnavailableError
from dnli_bench.files import sha256_of
from dnli_bench.records.labels import NLI_LABELS, label_columns, usual_label
from dnli_bench.text import counted, some

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_COUNT_FROM_PAD_ID = {"roberta", "xlm-roberta", "xlm-roberta-xl", "camembert", "data2vec-text", "longformer", "mpnet"}


@dataclass(frozen=True)
class Checkpoint:
    name: str
    revision: str | None
    fingerprint: str
    config: Any
    tokenizer: Any

    @property
    def is_multiple_choice(self) -> bool:
        return any(name.endswith("ForMultipleChoice") for name in self.config.architectures or ())

    @property
    def label_names(self) -> tuple[str, ...]:
        return tuple(str(self.config.id2label[index]) for index in range(self.config.num_labels))

    @property
    def max_length(self) -> int:
        """XLNet states −1 positions and T5 none, and some tokenizers state no limit of their own."""
        positions = max(getattr(self.config, "max_position_embeddings", None) or 0, 0) or 512
        stated = self.tokenizer.model_max_length
        limit = int(stated if 0 < stated <= positions else positions - 2)
        if self.config.model_type in _COUNT_FROM_PAD_ID:
            return min(limit, positions - int(self.config.pad_token_id or 0) - 1)
        return limit

    @cached_property
    def tokenizer_digest(self) -> str:
        """`fingerprint` covers the weights and the config alone."""
        if backend := getattr(self.tokenizer, "backend_tokenizer", None):
            backend.no_truncation()  # each call sets these anew, and leaves them in the description
            backend.no_padding()
        rules = backend.to_str() if backend else (self.tokenizer.get_vocab(), self.tokenizer.tokenize("Aé b-c."))
        return key_of(rules, self.tokenizer.model_input_names, self.tokenizer.truncation_side, transformers.__version__)


def output_columns(checkpoint: Checkpoint, labels: tuple[str, ...]) -> list[int] | None:
    """For each of `labels`, the checkpoint's output of that name."""
    found = label_columns(checkpoint.label_names, labels)
    return [found.index(label) for label in range(len(labels))] if found and len(found) == len(labels) else None


def require_columns(checkpoint: Checkpoint, labels: tuple[str, ...]) -> list[int]:
    """`output_columns`, or an error that says why there are none."""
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
    raise InputError(
        f"{checkpoint.name}: its outputs are named {some(names)}, which does not say which is {wanted}. Save a copy "
        'with the right names under "id2label" in config.json, or choose another checkpoint.'
    )


def quiet() -> None:
    """What matters in transformers' own reports is raised as an error here."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


@contextmanager
def loading(name: str) -> Iterator[None]:
    try:
        yield
    except DnliError:
        raise
    except Exception as error:  # the hub client, tokenizers and safetensors share no base class
        causes = (error, error.__cause__)  # transformers wraps the hub's errors
        if any(isinstance(cause, GatedRepoError) for cause in causes):
            raise UnavailableError(
                f"{name}: this model is gated. Accept its terms on its page at the Hugging Face hub, then log in with "
                "`hf auth login` or set HF_TOKEN."
            ) from error
        if any(isinstance(cause, RevisionNotFoundError) for cause in causes):
            raise UnavailableError(
                f"{name}: the model has no such revision. After @, give one of its branches, tags or commits, or "
                "leave it out for the latest."
            ) from error
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        if "@" in name and isinstance(error, LocalEntryNotFoundError):  # offline, or a mirror that gives no reason
            raise UnavailableError(
                f"{name}: this revision is not in the cache, and the hub did not supply it. Check the name, the "
                "revision after @, and the connection."
            ) from error
        raise UnavailableError(
            f"{name}: the checkpoint cannot be loaded ({cause}). Give --model a name on the Hugging Face hub or a "
            "folder written by save_pretrained. Checkpoints that need their own code are not run."
        ) from error


def file_of(name: str, revision: str | None, file: str) -> Path | None:
    """One file of a folder or of a repository on the hub, if it has it."""
    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).is_file() else None
    with loading(name):
        try:
            return Path(hf_hub_download(name, file, revision=revision))
        except EntryNotFoundError:
            return None


def _weight_files(name: str, revision: str | None, config: Any, safetensors_only: bool) -> list[Path]:
    """Those that transformers will read."""
    fetch = partial(file_of, name, revision)
    named = getattr(config, "transformers_weights", None)
    for candidate in [named] if named else _WEIGHTS:
        if safetensors_only and not candidate.endswith((".safetensors", ".safetensors.index.json")):
            raise InputError(f"{name}: has no model.safetensors, and other formats are not read here. Save it again.")
        if found := fetch(candidate):
            if not candidate.endswith(".json"):
                return [found]
            shards = sorted(set(json.loads(found.read_text())["weight_map"].values()))
            if safetensors_only and not all(shard.endswith(".safetensors") for shard in shards):
                raise InputError(f"{name}: {candidate} names files that are not safetensors. Save it again.")
            return [path for shard in shards if (path := fetch(shard))]
    raise FileNotFoundError("it has no model.safetensors or pytorch_model.bin")


def find_checkpoint(name: str, *, safetensors_only: bool = False) -> Checkpoint:
    """A folder, a hub name, or `name@revision`. Weights are fetched and hashed, but not yet read into memory."""
    quiet()
    revision: str | None = None
    with loading(name):
        if Path(name).is_dir():
            config_file = Path(name, "config.json")
        elif name.startswith((".", "/", "~")) or Path(name).exists():
            raise FileNotFoundError("there is no such folder")
        else:
            name, _, wanted = name.partition("@")
            config_file = Path(hf_hub_download(name, "config.json", revision=wanted or None))
            revision = config_file.parent.name
        config = transformers.AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
        hashes = [sha256_of(path) for path in [config_file, *_weight_files(name, revision, config, safetensors_only)]]
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise FileNotFoundError("its tokenizer files are missing, so every word would be unknown")
    return Checkpoint(name, revision, hashlib.sha256("".join(hashes).encode()).hexdigest(), config, tokenizer)


def load_weights(checkpoint: Checkpoint, *, multiple_choice: bool, **overrides: Any) -> tuple[Any, list[str]]:
    """The network in float32, whatever was stored, and the names of the weights that had to be made up."""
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
    auto = (
        transformers.AutoModelForMultipleChoice if multiple_choice else transformers.AutoModelForSequenceClassification
    )
    with loading(checkpoint.name):
        network, report = auto.from_pretrained(
            checkpoint.name,
            revision=checkpoint.revision,
            dtype=torch.float32,
            trust_remote_code=False,
            output_loading_info=True,
            **overrides,
        )
    return network, sorted(report["missing_keys"])


def load_trained(checkpoint: Checkpoint) -> Any:
    # Eager attention sends every dropout through one function, which `dropout.LiveDropout` takes over.
    network, untrained = load_weights(
        checkpoint, multiple_choice=checkpoint.is_multiple_choice, attn_implementation="eager"
    )
    if untrained:
        raise InputError(
            f"{checkpoint.name}: the classification head is untrained ({some(untrained, 3)} not in the checkpoint), so "
            "its output would be random. Choose an NLI checkpoint, or fine-tune this one with --train."
        )
    return network.eval().requires_grad_(False)
