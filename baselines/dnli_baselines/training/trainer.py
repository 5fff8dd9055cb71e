"""One fine-tuning on the transformers Trainer. It resumes after a kill, and is not repeated once finished."""

import json
import math
import os
import shutil
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from filelock import FileLock

from dnli_baselines.engine import devices
from dnli_baselines.engine.cache import key_of
from dnli_baselines.engine.checkpoint import Checkpoint
from dnli_baselines.engine.history import HISTORY_FILE
from dnli_baselines.recipes.recipe import Schedule
from dnli_baselines.training.examples import Collator, Examples, to_dataset
from dnli_baselines.training.networks import divide_logits, freeze_below, starting_network
from dnli_bench.errors import UnavailableError, UsageError
from dnli_bench.files import write_file
from dnli_bench.progress import is_main_process, progress

_TRAINING_FORMAT = 1  # raise it with any change that alters the trained weights


@dataclass(frozen=True, eq=False)
class Job:
    """`select` picks the checkpoint by accuracy; without it the last is kept. `facts` are saved beside the model."""

    start: Checkpoint
    train: Examples
    select: Examples | None
    schedule: Schedule
    seed: int
    device: torch.device
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def key(self) -> str:
        data = (self.train.digest, self.select and self.select.digest, self.facts.get("track"))
        machine = (torch.__version__, transformers.__version__, self.device.type, _processes())
        return key_of(_TRAINING_FORMAT, self.start.fingerprint, data, asdict(self.schedule), self.seed, machine)[:24]


def _processes() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def _loss(network: Any, batch: dict[str, torch.Tensor]) -> tuple[torch.Tensor, Any]:
    """Cross-entropy against a distribution; a hard label is the one-hot case."""
    outputs = network(**{name: values for name, values in batch.items() if name != "labels"})
    return torch.nn.functional.cross_entropy(outputs.logits, batch["labels"]), outputs


class _Trainer(transformers.Trainer):  # type: ignore[misc]
    def compute_loss(self, model: Any, inputs: Any, return_outputs: bool = False, **_: Any) -> Any:
        loss, outputs = _loss(model, inputs)
        return (loss, {"logits": outputs.logits}) if return_outputs else loss


class _Progress(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self, advance: Callable[[float], None]) -> None:
        self._advance = advance

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self._advance(1)


def _accuracy(prediction: Any) -> dict[str, float]:
    return {"accuracy": float((prediction.predictions.argmax(-1) == prediction.label_ids.argmax(-1)).mean())}


def _last_whole_checkpoint(folder: Path) -> tuple[str | None, int]:
    """Its path and step. The Trainer writes its state last, so one that a kill cut short has none."""
    for path in sorted(folder.glob("checkpoint-*"), key=lambda path: -int(path.name.rpartition("-")[2])):
        try:
            return str(path), int(json.loads((path / "trainer_state.json").read_bytes())["global_step"])
        except (OSError, ValueError):
            continue
    return None, 0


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
        train_sampling_strategy="group_by_length",
        eval_strategy="steps" if job.select else "no",
        eval_steps=every,
        save_steps=every,
        save_total_limit=2,
        load_best_model_at_end=job.select is not None,
        metric_for_best_model="accuracy" if job.select else None,
        logging_steps=math.ceil(steps / 8),
        label_names=["labels"],
        remove_unused_columns=False,
        use_cpu=job.device.type == "cpu",
        dataloader_pin_memory=job.device.type == "cuda",
        ddp_find_unused_parameters=True,
        disable_tqdm=True,
        report_to="none",
    )
    # A lone process that sees several GPUs would otherwise multiply the recipe's batch size by their number.
    arguments._n_gpu = min(arguments.n_gpu, 1)
    return arguments


def _prepare(job: Job) -> tuple[Any, Collator, Callable[[Examples], tuple[Any, int]]]:
    transformers.set_seed(job.seed)  # a new head's weights depend on it
    network, columns = starting_network(job.start, job.train.labels)
    divide_logits(network, job.schedule.logit_divisor)
    freeze_below(network, job.schedule.trained_layers)
    tokenizer, limit = job.start.tokenizer, min(job.schedule.max_length, job.start.max_length)
    collator = Collator(tokenizer.pad_token_id or 0, job.train.labels is None)
    return network, collator, lambda examples: to_dataset(examples, tokenizer, limit, columns)


def steps_for(examples: int, schedule: Schedule) -> int:
    return math.ceil(math.ceil(examples / schedule.batch_size) * schedule.epochs)


def _train(job: Job, work: Path, model: Path, what: str) -> None:
    network, collator, dataset_of = _prepare(job)
    train, truncated = dataset_of(job.train)
    steps = steps_for(len(train), job.schedule)
    resume, done = _last_whole_checkpoint(work)
    with progress(what, steps - done) as advance:
        trainer = _Trainer(
            network,
            _arguments(job, work, steps),
            data_collator=collator,
            train_dataset=train,
            eval_dataset=dataset_of(job.select)[0] if job.select else None,
            compute_metrics=_accuracy,
            callbacks=[_Progress(advance)],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train(resume_from_checkpoint=resume)
    if is_main_process():
        log = trainer.state.log_history
        history = job.facts | asdict(job.schedule) | {"seed": job.seed, "examples": len(train), "truncated": truncated}
        history |= {"loss": [round(entry["loss"], 4) for entry in log if "loss" in entry]}
        history |= {
            "selection_accuracy": [round(entry["eval_accuracy"], 4) for entry in log if "eval_accuracy" in entry]
        }
        network.save_pretrained(model)
        job.start.tokenizer.save_pretrained(model)
        write_file(model / HISTORY_FILE, json.dumps(history, indent=2) + "\n")  # last: it marks the model as whole
        shutil.rmtree(work, ignore_errors=True)


def fine_tune(job: Job, models: Path, what: str) -> Path:
    """The folder of the trained model, under `models`. Processes of one launch must share that folder."""
    model = models / job.key
    try:
        models.mkdir(parents=True, exist_ok=True)
        with FileLock(model.with_suffix(".lock")) if is_main_process() else nullcontext():
            if not all(devices.gather([(model / HISTORY_FILE).is_file()], job.device)):
                _train(job, model.with_suffix(".partial"), model, what)
                devices.gather([True], job.device)  # the others wait here until the model is saved
    except OSError as error:
        raise UnavailableError(
            f"{models}: training cannot write here ({error}). Set DNLI_BENCH_CACHE to another folder."
        ) from error
    return model


def time_step(job: Job) -> tuple[float, float]:
    """Seconds for one optimiser step on the job's first batch, and for its forward pass alone."""
    network, collator, dataset_of = _prepare(job)
    network.to(job.device).train()
    optimiser = torch.optim.AdamW([w for w in network.parameters() if w.requires_grad], fused=job.device.type != "mps")
    rows = list(dataset_of(job.train)[0])
    for size in (2, job.schedule.batch_size):  # the first only warms up
        batch = {name: values.to(job.device) for name, values in collator(rows[:size]).items()}
        start = time.perf_counter()
        loss, _ = _loss(network, batch)
        loss.item()
        forward = time.perf_counter() - start
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        next(network.parameters()).sum().item()  # wait for the device
    return time.perf_counter() - start, forward


def typical_batch(examples: Examples, size: int) -> Examples:
    """Items of about the mean length, as a batch of like lengths would be on average."""
    lengths = [sum(len(text) for segments in item for text in segments) for item in examples.items]
    mean = sum(lengths) / len(lengths)
    rows = sorted(range(len(lengths)), key=lambda row: abs(lengths[row] - mean))[:size]
    return Examples([examples.items[row] for row in rows], examples.targets[rows], examples.labels)
