"""Timing one training step, from which a dry run estimates the time of a whole fine-tuning."""

import tempfile
import time
from pathlib import Path

import torch

from dnli_baselines.training.examples import Examples, collate
from dnli_baselines.training.fine_tuning import Job, prepare


def time_step(job: Job) -> tuple[float, float]:
    """Return the seconds for one optimiser step on the job's first batch, and those for its forward pass alone.

    Frozen layers are included, as in a first epoch.
    """
    size = job.schedule.batch_size
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        prepared = prepare(job, Path(folder))
        trained = [weights for weights in prepared.trainee.train().parameters() if weights.requires_grad]
        optimiser = torch.optim.AdamW(trained, fused=job.device.type != "mps")
        dataset = prepared.dataset_of(Examples(job.train.items[:size], job.train.targets[:size], job.train.labels))
        for count in (1, len(dataset)):  # the first only warms up
            inputs = collate([dataset[row] for row in range(count)])
            start = time.perf_counter()
            loss = prepared.trainee(inputs["batch"], inputs["labels"].to(job.device))["loss"]
            loss.item()  # wait for the device
            forward = time.perf_counter() - start
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            trained[-1].sum().item()  # wait for it again
        return time.perf_counter() - start, forward


def typical_batch(examples: Examples, size: int) -> Examples:
    """Return `size` items of about the mean length, as a batch of like lengths would be on average."""
    lengths = [sum(len(text) for segments in item for text in segments) for item in examples.items]
    mean = sum(lengths) / len(lengths)
    rows = sorted(range(len(lengths)), key=lambda row: abs(lengths[row] - mean))[:size]
    return Examples([examples.items[row] for row in rows], examples.targets[rows], examples.labels)
