"""One fine-tuning on the transformers Trainer. It resumes after a kill, and is not repeated once finished."""

import gc
import json
import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from filelock import FileLock
from safetensors import SafetensorError

from dnli_baselines.engine import devices
from dnli_baselines.engine.cache import key_of
from dnli_baselines.engine.checkpoint import HISTORY_KEY, Checkpoint
from dnli_baselines.engine.history import HISTORY_FILE
from dnli_baselines.recipes.recipe import Schedule
from dnli_baselines.training.adapting import add_adapter, save_adapter
from dnli_baselines.training.examples import Dataset, Examples, collate
from dnli_baselines.training.losses import selection_figures
from dnli_baselines.training.networks import (
    add_graded_output,
    divide_logits,
    freeze_below,
    set_graded_output_apart,
    starting_network,
)
from dnli_baselines.training.resuming import Sealer, Shuffler, last_whole_checkpoint
from dnli_baselines.training.seals import is_sealed, seal
from dnli_baselines.training.trainees import Trainee, trainee_for
from dnli_bench.errors import UnavailableError, UsageError
from dnli_bench.files import write_file
from dnli_bench.progress import is_main_process, note, progress

_TRAINING_FORMAT = 2  # raise it with any change that alters the trained weights


@dataclass(frozen=True, eq=False)
class Job:
    """`select` picks the best checkpoint; without it the last is kept. `facts` are saved beside the model."""

    start: Checkpoint
    train: Examples
    select: Examples | None
    schedule: Schedule
    seed: int
    device: torch.device
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def key(self) -> str:
        data = (
            self.train.digest,
            self.select and self.select.digest,
            [self.facts.get("track"), self.facts.get("guarded"), *self.facts.get("unknown_tracks", ())],
        )
        start = (self.start.fingerprint, self.start.tokenizer_digest)
        machine = (torch.__version__, transformers.__version__, self.device.type, _processes(), _precision(self))
        return key_of(_TRAINING_FORMAT, start, data, asdict(self.schedule), self.seed, machine)[:24]


def _processes() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def _precision(job: Job) -> str:
    """Return the Trainer's mixed precision. `accelerate launch --mixed_precision` wins over the recipe."""
    chosen = os.environ.get("ACCELERATE_MIXED_PRECISION", "no").lower()
    if chosen not in ("no", "bf16", "fp16", "fp8"):
        raise UsageError(f"ACCELERATE_MIXED_PRECISION is {chosen!r}. Make it no, bf16, fp16 or fp8, or unset it.")
    if chosen == "no" and job.schedule.precision == "bfloat16" and devices.has_bfloat16(job.device):
        return "bf16"
    return chosen


class _Trainer(transformers.Trainer):  # type: ignore[misc]
    """Batches hold items of like length. Left to itself, the Trainer would read each item to learn its length."""

    def __init__(self, *arguments: Any, shuffler: Shuffler, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._shuffler = shuffler

    def _get_train_sampler(self, *_: Any) -> Any:
        return self._shuffler

    def _get_eval_sampler(self, dataset: Dataset) -> Any:
        return sorted(range(len(dataset)), key=dataset.lengths.__getitem__)


class _Progress(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self, advance: Callable[[float], None]) -> None:
        self._advance = advance

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self._advance(1)


def _arguments(job: Job, folder: Path, steps: int) -> Any:
    schedule = job.schedule
    every = min(schedule.checkpoint_steps, steps) or math.ceil(steps / schedule.checkpoints)
    if job.device.index and _processes() == 1:
        raise UsageError(
            "Training uses the first visible GPU. Choose it with CUDA_VISIBLE_DEVICES, not --device cuda:N."
        )
    if schedule.batch_size % _processes():
        raise UsageError(f"The recipe's batch_size, {schedule.batch_size}, must divide among {_processes()} processes.")
    arguments = transformers.TrainingArguments(
        output_dir=str(folder),
        seed=job.seed,
        max_steps=steps,
        learning_rate=schedule.learning_rate,
        weight_decay=schedule.weight_decay,
        max_grad_norm=schedule.max_grad_norm,
        warmup_steps=round(schedule.warmup * steps),
        per_device_train_batch_size=schedule.batch_size // _processes(),
        per_device_eval_batch_size=schedule.batch_size,
        eval_strategy="steps" if job.select else "no",
        eval_steps=every,
        save_steps=every,
        save_total_limit=2,
        load_best_model_at_end=job.select is not None,
        metric_for_best_model="merit" if job.select else None,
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


@dataclass(frozen=True)
class _Prepared:
    """`trained_layers` is how many layers really move. `graded_layer` is the one that was given a graded output."""

    trainee: Trainee
    dataset_of: Callable[[Examples], Dataset]
    trained_layers: int
    graded_layer: torch.nn.Linear | None


def _prepare(job: Job, models: Path) -> _Prepared:
    transformers.set_seed(job.seed)  # a new head's weights depend on it
    network, columns, made_up = starting_network(job.start, job.train.labels)
    divide_logits(network, job.schedule.logit_divisor)
    graded_layer = add_graded_output(network, columns) if job.train.is_graded else None
    trained_layers = freeze_below(network, job.schedule.trained_layers)
    if job.schedule.adapter_rank:
        add_adapter(network, job.start, job.schedule.adapter_rank, made_up)
    trainee = trainee_for(network.to(job.device), job.start, job.schedule, models)
    limit = min(job.schedule.max_length, job.start.max_length)
    dataset_of = partial(Dataset, checkpoint=job.start, max_length=limit, columns=columns, models=models)
    return _Prepared(trainee, dataset_of, trained_layers, graded_layer)


def steps_for(examples: int, schedule: Schedule) -> int:
    return math.ceil(math.ceil(examples / schedule.batch_size) * schedule.epochs)


def _save(prepared: _Prepared, job: Job, history: dict[str, Any], model: Path) -> None:
    network, start = prepared.trainee.network, job.start
    if prepared.graded_layer:
        set_graded_output_apart(network, prepared.graded_layer)
    shutil.rmtree(model, ignore_errors=True)
    if job.schedule.adapter_rank:
        save_adapter(network, start, history, model)
    else:
        # Batching may have lent the network a pad id.
        network.config.get_text_config().pad_token_id = getattr(start.config.get_text_config(), "pad_token_id", None)
        setattr(network.config, HISTORY_KEY, history)
        network.save_pretrained(model)
        start.tokenizer.save_pretrained(model)
    write_file(model / HISTORY_FILE, json.dumps(history, indent=2) + "\n")
    seal(model)


def _train(job: Job, model: Path, what: str) -> None:
    work = model.with_suffix(".partial")
    prepared = _prepare(job, model.parent)
    trainee, dataset_of = prepared.trainee, prepared.dataset_of
    train = dataset_of(job.train)
    steps = steps_for(len(train), job.schedule)
    [(resume, done)] = devices.gather([last_whole_checkpoint(work)] if is_main_process() else [], job.device)
    arguments = _arguments(job, work, steps)
    epoch, into_it = divmod(done, math.ceil(len(train) / job.schedule.batch_size))
    shuffler = Shuffler(train.lengths, arguments.train_batch_size, job.device, resume if epoch and into_it else None)
    with progress(what, steps - done) as advance:
        trainer = _Trainer(
            trainee,
            arguments,
            shuffler=shuffler,
            data_collator=collate,
            train_dataset=train,
            eval_dataset=dataset_of(job.select) if job.select else None,
            compute_metrics=lambda out: selection_figures(out.predictions, out.label_ids, graded=job.train.is_graded),
            callbacks=[_Progress(advance), Sealer(shuffler)],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train(resume_from_checkpoint=resume and str(resume))
    devices.gather([True], job.device)  # the others may still be reading the best checkpoint
    if is_main_process():
        log = trainer.state.log_history
        history = job.facts | asdict(job.schedule)
        history |= {
            "loss_function": job.schedule.loss,
            "trained_layers": prepared.trained_layers,
            "frozen_layers": trainee.frozen_layers,
            "mixed_precision": trainer.accelerator.mixed_precision,
            "seed": job.seed,
            "examples": len(train),
            "truncated": train.truncated,
            "loss": [round(entry["loss"], 4) for entry in log if "loss" in entry],
            "selection_accuracy": [round(entry["eval_accuracy"], 4) for entry in log if "eval_accuracy" in entry],
        }
        if pearson := [round(entry["eval_pearson"], 4) for entry in log if "eval_pearson" in entry]:
            history["selection_pearson"] = pearson
        _save(prepared, job, history, model)
        shutil.rmtree(work, ignore_errors=True)


def fine_tune(job: Job, models: Path, what: str) -> Path:
    """The folder of the trained model, under `models`. Processes of one launch must share that folder."""
    model = models / job.key
    try:
        models.mkdir(parents=True, exist_ok=True)
        with FileLock(model.with_suffix(".lock")) if is_main_process() else nullcontext():
            if not all(devices.gather([is_sealed(model)] if is_main_process() else [], job.device)):
                if model.exists():
                    note(f"{model}: the kept model is incomplete or damaged, so it is trained again.")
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
    """Seconds for one optimiser step on the job's first batch, and for its forward pass alone.

    Frozen layers are included, as in a first epoch.
    """
    size = job.schedule.batch_size
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        prepared = _prepare(job, Path(folder))
        trainee, dataset_of = prepared.trainee, prepared.dataset_of
        moving = [weights for weights in trainee.train().parameters() if weights.requires_grad]
        optimiser = torch.optim.AdamW(moving, fused=job.device.type != "mps")
        dataset = dataset_of(Examples(job.train.items[:size], job.train.targets[:size], job.train.labels))
        for count in (1, len(dataset)):  # the first only warms up
            inputs = collate([dataset[row] for row in range(count)])
            start = time.perf_counter()
            loss = trainee(inputs["batch"], inputs["labels"].to(job.device))["loss"]
            loss.item()
            forward = time.perf_counter() - start
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            moving[-1].sum().item()  # wait for the device
        return time.perf_counter() - start, forward


def typical_batch(examples: Examples, size: int) -> Examples:
    """Items of about the mean length, as a batch of like lengths would be on average."""
    lengths = [sum(len(text) for segments in item for text in segments) for item in examples.items]
    mean = sum(lengths) / len(lengths)
    rows = sorted(range(len(lengths)), key=lambda row: abs(lengths[row] - mean))[:size]
    return Examples([examples.items[row] for row in rows], examples.targets[rows], examples.labels)
