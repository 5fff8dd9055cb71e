"""Finding a checkpoint or an adapter, and identifying it by content."""

import copy
import hashlib
import json
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, GatedRepoError, LocalEntryNotFoundError, RevisionNotFoundError
from safetensors import safe_open

from dnli_baselines.caches import key_of
from dnli_baselines.engine import adapters
from dnli_bench.errors import DnliError, InputError, UnavailableError
from dnli_bench.files import sha256_of
from dnli_bench.progress import note
from dnli_bench.records.labels import label_columns
from dnli_bench.text import some

HISTORY_KEY = "dnli_bench"
"""Where config.json says what a model was trained on. It is all that `save_pretrained` and `push_to_hub` carry over."""

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_COUNT_FROM_PAD_ID = {"roberta", "xlm-roberta", "xlm-roberta-xl", "camembert", "data2vec-text", "longformer", "mpnet"}


@dataclass(frozen=True)
class Checkpoint:
    """A network's files, config and tokenizer. Its weights are not in memory.

    `revision` is its commit on the hub, or None for a folder. `fingerprint` is a hash of its weights and config. For an
    `adapter`, `base` is the checkpoint that it is merged into.
    """

    name: str
    revision: str | None
    fingerprint: str
    config: Any
    tokenizer: Any
    weight_files: tuple[Path, ...]
    base: "Checkpoint | None" = None
    adapter: adapters.Adapter | None = None

    @cached_property
    def shapes(self) -> dict[str, tuple[Path, tuple[int, ...]]]:
        """The file and the shape of each weight that is stored as safetensors."""
        found: dict[str, tuple[Path, tuple[int, ...]]] = {}
        for file in self.weight_files:
            if file.suffix != ".safetensors":
                continue
            with explain_load_errors(self.name), safe_open(file, "pt") as stored:
                found |= {key: (file, tuple(stored.get_slice(key).get_shape())) for key in stored.keys()}  # noqa: SIM118
        return found

    @property
    def parameters(self) -> int | None:
        """The number of weights, which a safetensors header gives, or None for other files. An adapter adds none."""
        shapes = (self.base or self).shapes
        return sum(math.prod(shape) for key, (_, shape) in shapes.items() if not key.endswith("position_ids")) or None

    def spec(self) -> dict[str, Any]:
        """Return the keys by which a predictor names the checkpoint. An adapter has its files' paths until saved."""
        if self.base and self.adapter:
            return self.base.spec() | {"adapter": {"name": self.name, "paths": list(map(str, self.adapter.files))}}
        return {"checkpoint": self.name, "revision": self.revision, "sha256": self.fingerprint}

    def facts(self) -> dict[str, Any]:
        """Return the keys by which a meta file names the checkpoint."""
        facts: dict[str, Any] = {"checkpoint": self.name, "revision": self.revision, "sha256": self.fingerprint}
        if self.base:
            facts["base"] = self.base.spec()
        if self.parameters:
            facts["parameters"] = self.parameters
        return facts

    @property
    def graded_head(self) -> tuple[Path, str] | None:
        """The file that holds the head for graded labels and that head's name there, if it has one."""
        name = f"{adapters.KEY_PREFIX}{adapters.GRADED_HEAD}" if self.adapter else adapters.GRADED_HEAD
        return (self.shapes[f"{name}.weight"][0], name) if f"{name}.weight" in self.shapes else None

    @property
    def is_multiple_choice(self) -> bool:
        return any(name.endswith("ForMultipleChoice") for name in self.config.architectures or ())

    @property
    def label_names(self) -> tuple[str, ...]:
        return tuple(str(self.config.id2label[index]) for index in range(self.config.num_labels))

    @property
    def max_length(self) -> int:
        """The most tokens that the network takes in one input.

        XLNet states −1 positions and T5 none, and some tokenizers state no limit of their own.
        """
        positions: int = getattr(self.config, "max_position_embeddings", None) or 0
        if positions <= 0:
            positions = 512
        stated = self.tokenizer.model_max_length
        limit = int(stated if 0 < stated <= positions else positions - 2)
        if self.config.model_type in _COUNT_FROM_PAD_ID:
            return min(limit, positions - int(self.config.pad_token_id or 0) - 1)
        return limit

    @cached_property
    def tokenizer_digest(self) -> str:
        """A hash of the tokenizer's rules, which `fingerprint` does not cover."""
        if backend := getattr(self.tokenizer, "backend_tokenizer", None):
            backend.no_truncation()  # each call sets these anew, and leaves them in the description
            backend.no_padding()
        rules = backend.to_str() if backend else (self.tokenizer.get_vocab(), self.tokenizer.tokenize("Aé b-c."))
        return key_of(rules, self.tokenizer.model_input_names, self.tokenizer.truncation_side, transformers.__version__)


def output_columns(checkpoint: Checkpoint, labels: tuple[str, ...]) -> list[int] | None:
    """Return the index of the checkpoint's output for each label, or None if its outputs are not these labels."""
    found = label_columns(checkpoint.label_names, labels)
    return [found.index(label) for label in range(len(labels))] if found and len(found) == len(labels) else None


def first_line_of(error: Exception) -> str:
    """Return the first line of another library's error, or its type's name if it has no message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


@contextmanager
def explain_load_errors(name: str) -> Iterator[None]:
    """Turn any library's failure to load the checkpoint `name` into an error that gives a remedy."""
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
        if "@" in name and isinstance(error, LocalEntryNotFoundError):  # offline, or a mirror that gives no reason
            raise UnavailableError(
                f"{name}: this revision is not in the cache, and the hub did not supply it. Check the name, the "
                "revision after @, and the connection."
            ) from error
        raise UnavailableError(
            f"{name}: the checkpoint cannot be loaded ({first_line_of(error)}). Give --model a name on the Hugging "
            "Face hub or a folder written by save_pretrained. Checkpoints that need their own code are not run."
        ) from error


def file_of(name: str, revision: str | None, file: str) -> Path | None:
    """Return the path of one file of a folder or of a repository on the hub, or None if it has no such file."""
    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).is_file() else None
    with explain_load_errors(f"{name}@{revision}" if revision else name):
        try:
            return Path(hf_hub_download(name, file, revision=revision))
        except EntryNotFoundError:
            return None


def _weight_files(name: str, revision: str | None, config: Any, safetensors_only: bool) -> list[Path]:
    """Return the files of weights that transformers will read, and download them if need be."""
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


def _is_adapter(name: str, revision: str | None) -> bool:
    """Say whether a name is an adapter's. Whole weights win over an adapter beside them, which they usually include."""
    fetch = partial(file_of, name, revision)
    return bool(fetch(adapters.CONFIG_FILE)) and not any(map(fetch, _WEIGHTS))


def _digest(files: Iterable[Path], start: str = "") -> str:
    return hashlib.sha256("".join([start, *map(sha256_of, files)]).encode()).hexdigest()


def _whole_checkpoint(name: str, revision: str | None, safetensors_only: bool) -> Checkpoint:
    """Return the checkpoint of a folder or repository that holds a whole network."""
    if Path(name).is_dir():
        config_file = Path(name, "config.json")
    else:
        config_file = Path(hf_hub_download(name, "config.json", revision=revision))
        revision = config_file.parent.name
    config = transformers.AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
    weights = tuple(_weight_files(name, revision, config, safetensors_only))
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise FileNotFoundError("its tokenizer files are missing, so every word would be unknown")
    return Checkpoint(name, revision, _digest([config_file, *weights]), config, tokenizer, weights)


def _adapted_checkpoint(name: str, revision: str | None, base: Checkpoint | None) -> Checkpoint:
    """Return the checkpoint of an adapter on `base`, or else on the checkpoint that the adapter names.

    A config.json beside the adapter may name its labels, which PEFT's own files do not.
    """
    files = [file_of(name, revision, file) for file in (adapters.CONFIG_FILE, adapters.WEIGHTS_FILE, "config.json")]
    if not files[0] or not files[1]:
        raise InputError(f"{name}: has no {adapters.WEIGHTS_FILE}, and other formats are not read here. Save it again.")
    adapter = adapters.read_adapter(name, tuple(filter(None, files)))
    base = base or find_checkpoint(adapter.base_name, as_base_of=name)
    is_copy = base.revision is None and base.name != adapter.base_name  # a predictor's, which it has checked itself
    if not is_copy and adapter.notes.get("base_sha256", base.fingerprint) != base.fingerprint:
        raise InputError(
            f"{name}: it was trained on other weights than those of {base.name}. In its {adapters.CONFIG_FILE}, set "
            '"base_model_name_or_path" and "revision" to the checkpoint that it was trained on.'
        )
    notes, config = adapter.notes, copy.deepcopy(base.config)
    if "id2label" in notes:
        config.id2label = {int(index): str(label) for index, label in notes["id2label"].items()}
        config.label2id = {label: index for index, label in config.id2label.items()}
    elif adapter.outputs not in (None, config.num_labels):
        config.num_labels = adapter.outputs  # the base's names are then not this head's
    elif adapter.outputs:
        note(
            f"warning: {name} has a head of its own and names no labels, so it is taken to keep those of its base: "
            f'{some(list(config.id2label.values()), 10)}. State them under "id2label" in a config.json beside it.'
        )
    config.update({key: notes[key] for key in ("architectures", HISTORY_KEY) if key in notes})
    revision = None if Path(name).is_dir() else files[0].parent.name
    fingerprint = _digest(adapter.files, base.fingerprint)
    return Checkpoint(name, revision, fingerprint, config, base.tokenizer, (files[1],), base, adapter)


def find_checkpoint(
    name: str, *, safetensors_only: bool = False, base: Checkpoint | None = None, as_base_of: str | None = None
) -> Checkpoint:
    """Find a checkpoint or an adapter by its folder, its name on the hub, or `name@revision`.

    The weights are fetched and hashed, but not yet read into memory. An adapter is put on `base`, if that is given,
    and else on the checkpoint that it names.
    """
    # What matters in transformers' own reports is raised as an error here.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with explain_load_errors(f"{name}, the base of {as_base_of}" if as_base_of else name):
        revision = ""
        if not Path(name).is_dir():
            if name.startswith((".", "/", "~")) or Path(name).exists():
                raise FileNotFoundError("there is no such folder")
            name, _, revision = name.partition("@")
        if base or (not as_base_of and not safetensors_only and _is_adapter(name, revision or None)):
            return _adapted_checkpoint(name, revision or None, base)
        return _whole_checkpoint(name, revision or None, safetensors_only)
