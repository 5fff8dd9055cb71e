"""One fine-tuning on the transformers Trainer. It resumes after a kill, and is not repeated once finished."""

import gc
import hashlib
import json
import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import transformers
from filelock import FileLock
from safetensors import SafetensorError
from transformers.trainer_pt_utils import get_length_grouped_indices

from dnli_baselines.cache import is_sealed, key_of, seal
from dnli_baselines.engine import devices
from dnli_baselines.engine.checkpoint import HISTORY_FILE, Checkpoint, output_columns
from dnli_baselines.engine.padded import Batch, Encoded, Segments, encode
from dnli_baselines.models.model import Items, Model, listed_in_facts, segments_of
from dnli_baselines.training.criterion import Positions
from dnli_baselines.training.data import TrainingData, is_alpha
from dnli_baselines.training.networks import Prepared, prepare, selection_figures
from dnli_baselines.training.recipe import Schedule
from dnli_bench.data import Distributions, PerItem
from dnli_bench.data.task import Task
from dnli_bench.io.errors import UnavailableError, UsageError
from dnli_bench.io.files import write_file
from dnli_bench.io.messages import is_main_process, note, progress
from dnli_bench.predictions.writing import NO_SOFT_LABELS, widest

_FORMAT = 4  # raise it with any change that alters the token ids, the trained weights or their history
_CHUNK = 4096  # items that are Python objects at one time
_SCHEMA = pa.schema({"ids": pa.list_(pa.int32()), "types": pa.list_(pa.int8()), "length": pa.int32()})
_ORDER_FILE = "order.npy"
_LEAST_FOR_A_HEAD = 0.005  # steps × learning rate: about how far Adam can move a weight, which starts near 0.02
_TO_SAVE_MEMORY = "Lower batch_size, max_length or trained_layers in the recipe"


@dataclass(frozen=True, eq=False)
class TrainingItems:
    """Items to train on, as the network takes them, and their targets.

    An item is one input, with a distribution over `labels`. Where `labels` is None, it is one input for each choice,
    with a distribution over those. `targets` may have one more column, as `corpus.joined` describes.
    Without `weights`, all items weigh the same.
    """

    items: Sequence[Sequence[Segments]]
    targets: Distributions
    labels: tuple[str, ...] | None
    weights: PerItem | None = None
    positions: Positions = None

    def typical(self, size: int) -> "TrainingItems":
        """Return `size` items of about the mean length, as a batch of like lengths would be on average."""
        lengths = np.array([sum(len(text) for segments in item for text in segments) for item in self.items])
        rows = np.argsort(np.abs(lengths - lengths.mean()), kind="stable")[:size]
        return TrainingItems([self.items[row] for row in rows], self.targets[rows], self.labels)

    def chunks(self) -> Iterator[list[Segments]]:
        """Yield the inputs of all items, a few thousand items at a time."""
        for start in range(0, len(self.items), _CHUNK):
            yield [segments for item in self.items[start : start + _CHUNK] for segments in item]

    @cached_property
    def texts_digest(self) -> str:
        """A hash of the texts alone, on which the token ids depend."""
        return key_of(len(self.items), [key_of(chunk) for chunk in self.chunks()])

    @cached_property
    def digest(self) -> str:
        """A hash of the texts, targets, weights and labels, on which a trained model depends."""
        # Soft labels are rounded so that the last bits of a teacher's arithmetic do not force a new training.
        targets = hashlib.sha256(self.targets.astype("<f8").round(4).tobytes()).hexdigest()
        weights = None if self.weights is None else self.weights.round(4).tolist()
        return key_of(self.texts_digest, targets, self.labels, weights, self.positions)


def _write_tokens(examples: TrainingItems, tokenizer: Any, max_length: int, folder: Path) -> None:
    """Write the examples' token ids to an Arrow file in `folder`, and beside it how many inputs were cut."""
    truncated = 0
    with pa.OSFile(str(folder / "tokens.arrow"), "wb") as sink, pa.ipc.new_file(sink, _SCHEMA) as writer:
        for chunk in examples.chunks():
            sequences, cut = encode(tokenizer, chunk, max_length)
            columns = [[s.ids for s in sequences], [s.types for s in sequences], [len(s.ids) for s in sequences]]
            writer.write(pa.record_batch(columns, schema=_SCHEMA))
            truncated += len(cut)
    (folder / "truncated.json").write_text(json.dumps(truncated))


class TokenizedItems:
    """The examples as the Trainer reads them: for each item's number, its sequences, its target and its weight.

    `truncated` counts the inputs that were cut. `columns` is the network's output for each label, where their orders
    may differ. The token ids are kept under `models`.
    """

    def __init__(self, examples: TrainingItems, job: "Job", columns: list[int] | None, models: Path) -> None:
        max_length = min(job.schedule.max_length, job.start.max_length)
        key = key_of(_FORMAT, examples.texts_digest, job.start.tokenizer_digest, max_length)
        folder = models / "tokens" / key[:24]
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not is_sealed(folder):
                _write_tokens(examples, job.start.tokenizer, max_length, folder)
                seal(folder)
        self.truncated: int = json.loads((folder / "truncated.json").read_bytes())
        self._table = pa.ipc.open_file(pa.memory_map(str(folder / "tokens.arrow"))).read_all()
        self._choices = len(examples.items[0])
        self.lengths: list[int] = self._table["length"].to_numpy().reshape(-1, self._choices).max(axis=1).tolist()
        self._targets = examples.targets.astype(np.float32)
        self._weights = np.ones(len(self.lengths)) if examples.weights is None else examples.weights
        if columns:
            self._targets[:, columns] = examples.targets[:, : len(columns)]

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, item: int) -> tuple[list[Encoded], torch.Tensor, float]:
        rows = self._table.slice(item * self._choices, self._choices).to_pylist()
        sequences = [Encoded(tuple(row["ids"]), tuple(row["types"]) if row["types"] else None) for row in rows]
        return sequences, torch.from_numpy(self._targets[item]), float(self._weights[item])


def _collate(items: Sequence[tuple[list[Encoded], torch.Tensor, float]]) -> dict[str, Any]:
    """Join items into the arguments of `TrainingModule.forward`, which pads them if it needs to."""
    sequences = tuple(sequence for choices, _, _ in items for sequence in choices)
    labels = torch.stack([target for _, target, _ in items])
    weights = torch.tensor([weight for _, _, weight in items])
    return {"labels": labels, "weights": weights, "batch": Batch(tuple(range(len(sequences))), sequences)}


class EpochSampler:
    """The sampler that gives each epoch's order of items, in batches of like length.

    The order is drawn from torch's global generator, which dropout moves too. So the first process draws for all, and
    a later epoch that is resumed half-way reads its order from the checkpoint `resumed`.
    """

    def __init__(self, lengths: list[int], batch_size: int, device: torch.device, resumed: Path | None = None) -> None:
        self._lengths, self._batch_size, self._device, self._resumed = lengths, batch_size, device, resumed
        self.order: list[int] = []

    def __len__(self) -> int:
        return len(self._lengths)

    def __iter__(self) -> Iterator[int]:
        if self._resumed:
            self.order, self._resumed = np.load(self._resumed / _ORDER_FILE).tolist(), None
        else:
            drawn = get_length_grouped_indices(self._lengths, self._batch_size) if is_main_process() else []
            self.order = devices.gather(drawn, self._device)
        return iter(self.order)


class StepCallback(transformers.TrainerCallback):  # type: ignore[misc]
    """The callback that shows progress, and that adds the epoch's order of items to each checkpoint and seals it."""

    def __init__(self, sampler: EpochSampler, advance: Callable[[float], None]) -> None:
        self._sampler, self._advance = sampler, advance

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self._advance(1)

    def on_save(self, arguments: Any, state: Any, *_: Any, **__: Any) -> None:
        devices.gather([True], arguments.device)  # each process adds a file
        if is_main_process():
            folder = Path(arguments.output_dir, f"checkpoint-{state.global_step}")
            np.save(folder / _ORDER_FILE, self._sampler.order)
            seal(folder)


def _last_whole_checkpoint(folder: Path) -> tuple[Path | None, int]:
    """Return the path and the step of the last checkpoint to resume from, or (None, 0), and delete all later ones.

    That checkpoint must be whole, and so must the best one before it, which the Trainer may load at the end.
    """
    steps = {path: int(path.name.rpartition("-")[2]) for path in folder.glob("checkpoint-*") if path.is_dir()}
    for path in sorted(steps, key=steps.__getitem__, reverse=True):
        if is_sealed(path):
            best = json.loads((path / "trainer_state.json").read_bytes())["best_model_checkpoint"]
            if best is None or Path(best) == path or is_sealed(Path(best)):
                return path, steps[path]
        shutil.rmtree(path)
    return None, 0


@dataclass(frozen=True, eq=False)
class Job:
    """All that one fine-tuning depends on.

    The examples of `select` pick the best checkpoint by `metric`, and without them the last is kept. `facts` go into
    the history that is saved with the model.
    """

    start: Checkpoint
    train: TrainingItems
    select: TrainingItems | None
    schedule: Schedule
    seed: int
    device: torch.device
    facts: dict[str, Any] = field(default_factory=dict)
    metric: str = "accuracy"

    @property
    def key(self) -> str:
        """The name of the trained model's folder, which is a hash of all that its weights and its track depend on."""
        data = (self.train.digest, self.select.digest if self.select else None, self.metric)
        track = [self.facts.get(key) for key in ("track", "guarded", "unknown_tracks")]
        start = (self.start.fingerprint, self.start.tokenizer_digest)
        processes = devices.process_count()
        machine = (torch.__version__, transformers.__version__, self.device.type, processes, _precision(self))
        return key_of(_FORMAT, start, data, track, asdict(self.schedule), self.seed, machine)[:24]


def job_for(
    start: Checkpoint, task: Task, data: TrainingData, device: torch.device, seed: int, teacher: Model | None
) -> Job:
    """Describe the training of `start` on the training set's own labels, or on those that a teacher gives it."""
    rows, schedule, earlier = data.of(task), data.schedule_for(task, start.max_length), start.history
    targets, tracks = rows.targets, [rows.track, earlier.get("track", NO_SOFT_LABELS)]
    unknown = earlier.get("unknown_tracks", [])
    if teacher:
        if targets.shape[1] > len(task.labels):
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
        remedy = "Give more rows" if data.recipe.name in ("encoder", "pairs") else "Try --recipe encoder"
        note(f"warning: {start.name}: {steps} steps at this rate barely train a new head. {remedy}.")
    train = TrainingItems(segments_of(rows.inputs), targets, labels, rows.weights, rows.positions)
    select = TrainingItems(segments_of(rows.select_inputs), rows.select_targets, labels)
    return Job(start, train, select, schedule, seed, device, facts, rows.metric)


def _precision(job: Job) -> str:
    """Return the Trainer's mixed precision. `accelerate launch --mixed_precision` wins over the recipe."""
    chosen = os.environ.get("ACCELERATE_MIXED_PRECISION", "no").lower()
    if chosen not in ("no", "bf16", "fp16", "fp8"):
        raise UsageError(f"ACCELERATE_MIXED_PRECISION is {chosen!r}. Make it no, bf16, fp16 or fp8, or unset it.")
    if chosen == "no" and job.schedule.precision == "bfloat16" and devices.has_bfloat16(job.device):
        return "bf16"
    return chosen


class _Trainer(transformers.Trainer):  # type: ignore[misc]
    """The Trainer, with batches of items of like length. Left to itself, it would read each item for its length."""

    def __init__(self, *arguments: Any, sampler: EpochSampler, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._sampler = sampler

    def _get_train_sampler(self, *_: Any) -> Any:
        return self._sampler

    def _get_eval_sampler(self, dataset: TokenizedItems) -> Any:
        return sorted(range(len(dataset)), key=dataset.lengths.__getitem__)


def _training_arguments(job: Job, folder: Path, steps: int) -> Any:
    """Return the Trainer's arguments for a job of so many steps, whose checkpoints go into `folder`."""
    schedule, processes = job.schedule, devices.process_count()
    every = min(schedule.checkpoint_steps, steps) or math.ceil(steps / schedule.checkpoints)
    if job.device.index and processes == 1:
        raise UsageError(
            "Training uses the first visible GPU. Choose it with CUDA_VISIBLE_DEVICES, not --device cuda:N."
        )
    if schedule.batch_size % processes:
        raise UsageError(f"The recipe's batch_size, {schedule.batch_size}, must divide among {processes} processes.")
    arguments = transformers.TrainingArguments(
        output_dir=str(folder),
        seed=job.seed,
        max_steps=steps,
        learning_rate=schedule.learning_rate,
        weight_decay=schedule.weight_decay,
        max_grad_norm=schedule.max_grad_norm,
        warmup_steps=round(schedule.warmup * steps),
        per_device_train_batch_size=schedule.batch_size // processes,
        per_device_eval_batch_size=schedule.batch_size,
        eval_strategy="steps" if job.select else "no",
        eval_steps=every,
        save_steps=every,
        save_total_limit=2,
        load_best_model_at_end=job.select is not None,
        metric_for_best_model="score" if job.select else None,
        logging_steps=math.ceil(steps / 8),
        label_names=["labels"],
        remove_unused_columns=False,
        bf16=_precision(job) == "bf16",
        use_cpu=job.device.type == "cpu",
        dataloader_pin_memory=job.device.type == "cuda",
        ddp_find_unused_parameters=True,
        disable_tqdm=True,
        report_to="none",
    )
    # A lone process that sees several GPUs would otherwise multiply the recipe's batch size by their number.
    arguments._n_gpu = min(arguments.n_gpu, 1)
    return arguments


def _prepare(job: Job, models: Path) -> Prepared:
    transformers.set_seed(job.seed)  # a new head's weights depend on it
    return prepare(
        job.start, job.train.labels, job.train.targets, job.train.positions, job.schedule, job.device, models
    )


def _history(job: Job, prepared: Prepared, trainer: _Trainer) -> dict[str, Any]:
    """Return what a trained model records of its training."""

    def logged(name: str) -> list[float]:
        return [round(entry[name], 4) for entry in trainer.state.log_history if name in entry]

    history = job.facts | asdict(job.schedule)
    history |= {
        "loss_function": job.schedule.loss,
        "trained_layers": prepared.trained_layers,
        "frozen_layers": prepared.module.frozen_layers,
        "mixed_precision": trainer.accelerator.mixed_precision,
        "seed": job.seed,
        "examples": len(job.train.items),
        "truncated": trainer.train_dataset.truncated,
        "select_truncated": trainer.eval_dataset.truncated if job.select else 0,
        "loss": logged("loss"),
        "selection_accuracy": logged("eval_accuracy"),
    }
    if pearson := logged("eval_pearson"):
        history["selection_pearson"] = pearson
    if job.metric != "accuracy":
        history[f"selection_{job.metric}"] = logged(f"eval_{job.metric}")
    return history


def _train(job: Job, model: Path, what: str) -> None:
    """Run a job, from its last whole checkpoint if it has one, and save the result to the folder `model`."""
    work = model.with_suffix(".partial")
    prepared = _prepare(job, model.parent)
    train = TokenizedItems(job.train, job, prepared.columns, model.parent)
    steps = job.schedule.steps_for(len(train))
    [(resume, done)] = devices.gather([_last_whole_checkpoint(work)] if is_main_process() else [], job.device)
    arguments = _training_arguments(job, work, steps)
    epoch, into_it = divmod(done, math.ceil(len(train) / job.schedule.batch_size))
    sampler = EpochSampler(train.lengths, arguments.train_batch_size, job.device, resume if epoch and into_it else None)
    with progress(what, steps - done) as advance:
        trainer = _Trainer(
            prepared.module,
            arguments,
            sampler=sampler,
            data_collator=_collate,
            train_dataset=train,
            eval_dataset=TokenizedItems(job.select, job, prepared.columns, model.parent) if job.select else None,
            compute_metrics=lambda out: selection_figures(
                out.predictions, out.label_ids, job.metric, prepared.module.positions
            ),
            callbacks=[StepCallback(sampler, advance)],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train(resume_from_checkpoint=str(resume) if resume else None)
    devices.gather([True], job.device)  # the others may still be reading the best checkpoint
    if is_main_process():
        history = _history(job, prepared, trainer)
        shutil.rmtree(model, ignore_errors=True)
        prepared.save(history, model)
        write_file(model / HISTORY_FILE, json.dumps(history, indent=2) + "\n")
        seal(model)
        shutil.rmtree(work, ignore_errors=True)


def fine_tune(job: Job, models: Path, what: str) -> Path:
    """Return the folder of the job's trained model, and train it first unless it is there already.

    The folder lies under `models`, which the processes of one launch must share. `what` names the job in progress.
    """
    model = models / job.key
    try:
        models.mkdir(parents=True, exist_ok=True)
        with FileLock(model.with_suffix(".lock")) if is_main_process() else nullcontext():
            if not all(devices.gather([is_sealed(model)] if is_main_process() else [], job.device)):
                if model.exists():
                    note(f"{model}: the kept model is incomplete or damaged, so it is trained again.")
                with devices.explain_out_of_memory(what, _TO_SAVE_MEMORY):
                    _train(job, model, what)
                devices.gather([True], job.device)  # the others wait here until the model is saved
    except (OSError, SafetensorError) as error:
        raise UnavailableError(
            f"{models}: training cannot write here ({error}). Set DNLI_BENCH_CACHE to another folder."
        ) from error
    finally:
        gc.collect()  # the Trainer's cycles would hold the network and its optimiser while the next one loads
    return model


def time_step(job: Job) -> tuple[float, float]:
    """Return the seconds for one optimiser step on a typical batch of the job, and those for its forward pass alone.

    Frozen layers are included, as in a first epoch.
    """
    explained = devices.explain_out_of_memory(job.start.name, _TO_SAVE_MEMORY)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, explained:
        prepared = _prepare(job, Path(folder))
        trained = [weights for weights in prepared.module.train().parameters() if weights.requires_grad]
        optimiser = torch.optim.AdamW(trained, fused=job.device.type != "mps")
        dataset = TokenizedItems(job.train.typical(job.schedule.batch_size), job, prepared.columns, Path(folder))
        for count in (1, len(dataset)):  # the first only warms up
            inputs = _collate([dataset[row] for row in range(count)])
            start = time.perf_counter()
            loss = prepared.module(inputs["batch"], inputs["labels"].to(job.device), inputs["weights"])["loss"]
            loss.item()  # wait for the device
            forward = time.perf_counter() - start
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            trained[-1].sum().item()  # wait for it again
        return time.perf_counter() - start, forward
