"""Finding a checkpoint or a LoRA adapter, with its config, tokenizer and history, and identifying it by content.

An adapter holds two thin matrices, A and B, for some dense layers, and perhaps a whole head. It may come from a
stranger, so its settings are read here and never handed to a library.
"""

import copy
import hashlib
import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub import _CACHED_NO_EXIST, errors, hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError, safe_open

from dnli_baselines.cache import key_of
from dnli_bench.data.labels import label_columns
from dnli_bench.io.errors import DnliError, InputError, UnavailableError
from dnli_bench.io.files import record_inputs, sha256_of
from dnli_bench.io.messages import quoted
from dnli_bench.io.sources import read_json
from dnli_bench.predictions.writing import NO_SOFT_LABELS, TRACKS, widest

ADAPTER_SETTINGS, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
KEY_PREFIX = "base_model.model."
"""What PEFT puts before the name of each weight."""
LORA_MATRIX = re.compile(r"(.+)\.lora_[AB]\.weight")
VOCABULARY_MATRIX = re.compile(r"(.+\.)?(embed_tokens|embed_in|embed_out|word_embeddings?|wte|shared|lm_head)\.weight")
GRADED_HEAD = "graded_head"
"""One more output, whose sigmoid is a graded label. It is stored apart, so that other programs see a plain head."""
HISTORY_KEY = "dnli_bench"
"""Where config.json says what a model was trained on, and where an adapter's weights file keeps its `stated` keys."""
HISTORY_FILE = "dnli-bench.json"
"""A copy of the history beside the model, for people to read. Models saved by the first release have only this."""

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_VOCABULARIES = ("tokenizer.json", "vocab.json", "vocab.txt", "tokenizer.model", "spiece.model", "spm.model")
_TOKENIZER = (*_VOCABULARIES, "sentencepiece.bpe.model", "tokenizer_config.json")
_BESIDE_TOKENIZER = ("merges.txt", "added_tokens.json", "special_tokens_map.json", "chat_template.jinja")
_CLASSIFIER_HEAD = re.compile(r"classifier|score|classification_head|logits_proj|sequence_summary")
_COUNT_FROM_PAD_ID = {"roberta", "xlm-roberta", "xlm-roberta-xl", "camembert", "data2vec-text", "longformer", "mpnet"}
_HARMLESS_SETTINGS = {
    *("auto_mapping", "base_model_name_or_path", "exclude_modules", "fan_in_fan_out", "inference_mode", "lora_alpha"),
    *("layers_pattern", "layers_to_transform", "lora_dropout", "megatron_core", "modules_to_save", "peft_version"),
    *("qalora_group_size", "r", "rank_pattern", "revision", "target_modules", "task_type", "use_rslora"),
}
# The other ways to start an adapter, such as PiSSA, also change the base's weights.
_PLAIN_LORA: dict[str, list[object]] = {
    "peft_type": ["LORA"],
    "bias": ["none"],
    "init_lora_weights": [True, False, "gaussian", "orthogonal"],
}
_REMEDIES: dict[type[Exception], str] = {
    errors.GatedRepoError: (
        "this model is gated. Accept its terms on its page at the Hugging Face hub, then log in with `hf auth login` "
        "or set HF_TOKEN."
    ),
    errors.RevisionNotFoundError: (
        "the model has no such revision. After @, give one of its branches, tags or commits, or leave it out for the "
        "latest."
    ),
    errors.LocalEntryNotFoundError: (
        "the hub cannot be reached, and its cache does not say whether this model has a file ({}). Check the name, any "
        "revision after @, and the connection, or give a folder that holds all of the model's files."
    ),
}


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
        for kind, remedy in _REMEDIES.items():
            if isinstance(error, kind) or isinstance(error.__cause__, kind):  # transformers wraps the hub's errors
                raise UnavailableError(f"{name}: {remedy.format(first_line_of(error))}") from error
        raise UnavailableError(
            f"{name}: the checkpoint cannot be loaded ({first_line_of(error)}). Give --model a name on the Hugging "
            "Face hub or a folder written by save_pretrained. Checkpoints that need their own code are not run."
        ) from error


def file_of(name: str, revision: str | None, file: str) -> Path | None:
    """Return the path of one file of a folder or of a repository on the hub, or None if it has no such file.

    Where neither the hub nor its cache says whether there is one, this raises LocalEntryNotFoundError.
    """
    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).is_file() else None
    was_absent = try_to_load_from_cache(name, file, revision=revision) is _CACHED_NO_EXIST
    if was_absent and re.fullmatch("[0-9a-f]{40}", revision or ""):  # a commit never changes
        return None
    try:
        return Path(hf_hub_download(name, file, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.LocalEntryNotFoundError as error:
        cause = error.__cause__  # a mirror's 404 lacks the header by which the client knows it
        if was_absent or (isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code == 404):
            return None
        raise errors.LocalEntryNotFoundError(file) from error


def own_name(key: str) -> str:
    """Return the name that a weight in an adapter's file has in the network."""
    return key.removeprefix(KEY_PREFIX).replace(".base_layer.", ".")


@dataclass(frozen=True, eq=False)
class Adapter:
    """An adapter's files by name, its settings, and the shapes of its weights, which are not yet in memory.

    `stated` holds the keys of a config that it states: in a config.json or, if it was trained here, with its weights.
    With `own_config` they all count, and otherwise only those of its labels, class and history.
    """

    name: str
    files: dict[str, Path]
    settings: dict[str, Any]
    shapes: dict[str, tuple[int, ...]]
    stated: dict[str, Any]
    own_config: bool

    @property
    def base_name(self) -> str:
        """The name of the checkpoint that the adapter was trained on, as --model would take it."""
        name, revision = self.settings["base_model_name_or_path"], self.settings.get("revision")
        return f"{name}@{revision}" if revision else str(name)

    def refusal(self, fault: str) -> InputError:
        """Return the error that refuses this adapter for a fault."""
        return InputError(
            f"{self.name}: {fault}. Only a plain LoRA adapter on dense layers and a head is loaded, on the checkpoint "
            "that it was trained on. For any other, merge it with peft, and give the merged checkpoint."
        )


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
    adapter: Adapter | None = None

    @cached_property
    def shapes(self) -> dict[str, tuple[Path, tuple[int, ...]]]:
        """The file and the shape of each weight that is stored as safetensors."""
        found: dict[str, tuple[Path, tuple[int, ...]]] = {}
        for file in self.weight_files:
            if file.suffix == ".safetensors":
                with explain_load_errors(self.name):
                    found |= {key: (file, shape) for key, shape in _header_of(file)[0].items()}
        return found

    @property
    def parameters(self) -> int | None:
        """The number of weights, which a safetensors header gives, or None for other files. An adapter adds none."""
        shapes = (self.base or self).shapes
        return sum(math.prod(shape) for key, (_, shape) in shapes.items() if not key.endswith("position_ids")) or None

    def spec(self) -> dict[str, Any]:
        """Return the keys by which a predictor names the checkpoint. An adapter has its files' paths until saved."""
        if not self.base or not self.adapter:
            return {"checkpoint": self.name, "revision": self.revision, "sha256": self.fingerprint}
        spec = self.base.spec() | {"adapter": {"name": self.name, "paths": list(map(str, self.adapter.files.values()))}}
        return spec | {"own_config": True} if self.adapter.own_config else spec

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
        name = f"{KEY_PREFIX}{GRADED_HEAD}" if self.adapter else GRADED_HEAD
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

    @cached_property
    def history(self) -> dict[str, Any]:
        """What the network was trained on, and its track. It is empty unless dnli-bench trained it or its base."""
        records = [getattr(self.config, HISTORY_KEY)] if hasattr(self.config, HISTORY_KEY) else []
        with explain_load_errors(self.name):
            try:
                file = file_of(self.name, self.revision, HISTORY_FILE)
            except errors.LocalEntryNotFoundError:
                file, records = None, records or [{"track": NO_SOFT_LABELS, "unknown_tracks": [self.name]}]
        try:
            if file:
                records.append(read_json(file))
            if any(record["track"] not in TRACKS for record in records):
                raise ValueError("no track")
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise InputError(
                f'{self.name}: {HISTORY_FILE} or "{HISTORY_KEY}" in config.json is damaged, so the model\'s track is '
                "unknown. Restore it or train again."
            ) from error
        if not records:
            return self.base.history if self.base else {}
        return dict(records[-1], track=widest([record["track"] for record in records]))


def output_columns(checkpoint: Checkpoint, labels: tuple[str, ...]) -> list[int] | None:
    """Return the index of the checkpoint's output for each label, or None if its outputs are not these labels."""
    found = label_columns(checkpoint.label_names, labels)
    return [found.index(label) for label in range(len(labels))] if found and len(found) == len(labels) else None


def _header_of(file: Path) -> tuple[dict[str, tuple[int, ...]], dict[str, str]]:
    """Return the shape of each weight in a safetensors file, and the file's metadata."""
    with safe_open(file, "pt") as stored:
        shapes = {key: tuple(stored.get_slice(key).get_shape()) for key in stored.keys()}  # noqa: SIM118
        return shapes, stored.metadata() or {}


def _digest(files: Iterable[Path], start: str = "") -> str:
    return hashlib.sha256("".join([start, *map(sha256_of, files)]).encode()).hexdigest()


def _tokenizer_of(name: str, revision: str | None, config: Any) -> Any:
    """Return the tokenizer in a folder or repository."""
    # transformers takes a file that it cannot fetch for one that does not exist.
    file_of(name, revision, "tokenizer_config.json")
    auto = transformers.AutoTokenizer
    tokenizer = auto.from_pretrained(name, revision=revision, config=config, trust_remote_code=False)
    if not tokenizer.chat_template and any(each.endswith("CausalLM") for each in config.architectures or ()):
        template = file_of(name, revision, "chat_template.jinja")
        tokenizer.chat_template = template and template.read_text(encoding="utf-8")
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise FileNotFoundError("its tokenizer files are missing, so every word would be unknown")
    return tokenizer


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
            shards = sorted(set(read_json(found)["weight_map"].values()))
            if safetensors_only and not all(shard.endswith(".safetensors") for shard in shards):
                raise InputError(f"{name}: {candidate} names files that are not safetensors. Save it again.")
            return [path for shard in shards if (path := fetch(shard))]
    raise FileNotFoundError("it has no model.safetensors or pytorch_model.bin")


def _is_plain_setting(key: str, value: object) -> bool:
    """Say whether a setting leaves an adapter plain LoRA. One that is not known here must be switched off."""
    if key in _PLAIN_LORA:
        return value in _PLAIN_LORA[key]
    return key in _HARMLESS_SETTINGS or not value


def _read_adapter(name: str, revision: str | None, own_config: bool) -> Adapter:
    """Fetch an adapter's files, read its settings and its weights' header, and refuse anything but plain LoRA."""
    names = (ADAPTER_SETTINGS, ADAPTER_WEIGHTS, "config.json", "generation_config.json")
    files = {
        file: path for file in (*names, *_TOKENIZER, *_BESIDE_TOKENIZER) if (path := file_of(name, revision, file))
    }
    if ADAPTER_WEIGHTS not in files:
        raise InputError(f"{name}: has no {ADAPTER_WEIGHTS}, and other formats are not read here. Save it again.")
    try:
        settings = dict(read_json(files[ADAPTER_SETTINGS]))
        shapes, metadata = _header_of(files[ADAPTER_WEIGHTS])
        stated = dict(json.loads(metadata.get(HISTORY_KEY, "{}")))
        if "config.json" in files:
            stated |= read_json(files["config.json"])
    except (ValueError, TypeError, RecursionError, SafetensorError) as error:
        raise InputError(f"{name}: the adapter is damaged ({error}). Copy its files again.") from error
    shapes = {own_name(key): shape for key, shape in shapes.items()}
    adapter = Adapter(name, files, settings, shapes, stated, own_config and "config.json" in files)
    for key, value in ({"peft_type": None} | settings).items():
        if not _is_plain_setting(key, value):
            raise adapter.refusal(f"{ADAPTER_SETTINGS} sets {quoted(key)} to {quoted(value)}")
    if not isinstance(settings.get("base_model_name_or_path"), str):
        raise InputError(f'{name}: {ADAPTER_SETTINGS} names no checkpoint. Give it under "base_model_name_or_path".')
    if type(settings.get("lora_alpha")) not in (int, float) or type(settings.get("r")) is not int or settings["r"] < 1:
        raise adapter.refusal(f'{ADAPTER_SETTINGS} needs a rank under "r" and a number under "lora_alpha"')
    return adapter


def _adapted_config(adapter: Adapter, base: Checkpoint, *, in_predictor: bool) -> Any:
    """Return the config of the network that an adapter was trained in: its base's, with what its own files say."""
    config, stated = copy.deepcopy(base.config), adapter.stated
    if stated.get("model_type", config.model_type) != config.model_type:
        raise adapter.refusal(f"its config.json is of another family than {base.name}")
    if adapter.own_config and "model_type" in stated:
        config = transformers.AutoConfig.from_pretrained(adapter.files["config.json"], trust_remote_code=False)
    elif adapter.own_config:
        config.update({key: stated[key] for key in stated if key not in ("id2label", "base_sha256")})
    config.update({key: stated[key] for key in ("architectures", HISTORY_KEY) if key in stated})
    if trained_in := adapter.settings.get("auto_mapping"):  # PEFT has no task type for multiple choice
        config.architectures = [str(trained_in["base_model_class"])]
    head = {key: shape for key, shape in adapter.shapes.items() if _CLASSIFIER_HEAD.search(key)}
    widths = [shape[0] for key, shape in head.items() if not LORA_MATRIX.fullmatch(key)]
    outputs = min(widths, default=config.num_labels)  # a head's last layer is its narrowest
    if "id2label" in stated:
        config.id2label = {index: str(stated["id2label"][str(index)]) for index in range(len(stated["id2label"]))}
    elif outputs != config.num_labels or (head and not in_predictor):  # a predictor was fitted with the base's names
        config.id2label = {index: f"LABEL_{index}" for index in range(outputs)}
    config.label2id = {label: index for index, label in config.id2label.items()}
    for key in filter(VOCABULARY_MATRIX.fullmatch, adapter.shapes):  # PEFT saves these where tokens were added
        config.get_text_config().vocab_size = adapter.shapes[key][0]
    return config


def _adapted_checkpoint(name: str, revision: str | None, given: Checkpoint | None, own_config: bool) -> Checkpoint:
    """Return the checkpoint of an adapter on the base that is `given`, or else on the one that the adapter names."""
    adapter = _read_adapter(name, revision, own_config)
    base = given or find_checkpoint(adapter.base_name, as_base_of=name)
    is_copy = base.revision is None and base.name != adapter.base_name  # a predictor's, which it has checked itself
    if not is_copy and adapter.stated.get("base_sha256", base.fingerprint) != base.fingerprint:
        raise InputError(
            f"{name}: it was trained on other weights than those of {base.name}. In its {ADAPTER_SETTINGS}, set "
            '"base_model_name_or_path" and "revision" to the checkpoint that it was trained on.'
        )
    config = _adapted_config(adapter, base, in_predictor=given is not None)
    tokenizer = base.tokenizer
    if adapter.files.keys() & _TOKENIZER:
        tokenizer = _tokenizer_of(name, revision, config)
        if len(tokenizer) > max(len(base.tokenizer), config.get_text_config().vocab_size):
            raise adapter.refusal("its tokenizer has added tokens, and it holds no embeddings for them")
    elif template := adapter.files.get("chat_template.jinja"):
        tokenizer = copy.deepcopy(tokenizer)
        tokenizer.chat_template = template.read_text(encoding="utf-8")
    fingerprint = _digest(adapter.files.values(), base.fingerprint)
    return Checkpoint(name, revision, fingerprint, config, tokenizer, (adapter.files[ADAPTER_WEIGHTS],), base, adapter)


def find_checkpoint(
    name: str,
    *,
    safetensors_only: bool = False,
    base: Checkpoint | None = None,
    own_config: bool = True,
    as_base_of: str | None = None,
) -> Checkpoint:
    """Find a checkpoint or an adapter by its folder, its name on the hub, or `name@revision`.

    The weights are fetched and hashed, but not yet read into memory. A predictor gives its adapter's `base`. Without
    `own_config`, an adapter's config.json names only its labels and class, as in predictors that lack that key.
    """
    # What matters in transformers' own reports is raised as an error here.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with explain_load_errors(f"{name}, the base of {as_base_of}" if as_base_of else name):
        is_folder, asked = Path(name).is_dir(), ""
        record_inputs(name)
        if not is_folder:
            if name.startswith((".", "/", "~")) or Path(name).exists():
                raise FileNotFoundError("there is no such folder")
            name, _, asked = name.partition("@")
        config_file = file_of(name, asked or None, "config.json") or file_of(name, asked or None, ADAPTER_SETTINGS)
        if config_file is None:
            raise FileNotFoundError("it has no config.json")
        revision = None if is_folder else config_file.parent.name
        fetch = partial(file_of, name, revision)
        # Whole weights win over an adapter beside them, which they usually include.
        may_be_adapter = not as_base_of and not safetensors_only and not any(map(fetch, _WEIGHTS))
        if base or (may_be_adapter and fetch(ADAPTER_SETTINGS)):
            return _adapted_checkpoint(name, revision, base, own_config)
        config = transformers.AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
        weights = tuple(_weight_files(name, revision, config, safetensors_only))
        tokenizer = _tokenizer_of(name, revision, config)
        return Checkpoint(name, revision, _digest([config_file, *weights]), config, tokenizer, weights)
