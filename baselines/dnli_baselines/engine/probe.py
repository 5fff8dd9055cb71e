"""The reference that every way of running a network is held to: its own forward pass, one input at a time."""

from typing import Any

import torch
from torch import Tensor

from dnli_baselines.engine.batches import Batch, encode, make_batches
from dnli_baselines.engine.checkpoint import Checkpoint
from dnli_baselines.engine.padded import MISFITS, Padding
from dnli_bench.errors import InputError

# Two of one length, and an odd and an even amount of padding.
_PAIRS = [
    ("A dog runs.", "It moves."),
    ("A cat sleeps.", "It rests."),
    ("A man sings loudly.", "It rains."),
    ("Two people wait for a late bus on a cold street, and one of them reads.", "They are not at home today."),
]


def probe_of(checkpoint: Checkpoint) -> Batch:
    return make_batches(encode(checkpoint.tokenizer, _PAIRS, checkpoint.max_length)[0], 10**6)[0]


@torch.no_grad()
def one_at_a_time(network: Any, probe: Batch, name: str) -> Tensor:
    """Call it in float32: in half precision, rounding would hide a padding that the network does not ignore."""
    try:
        logits = Padding("single").logits(network, probe.sequences).cpu()
    except torch.OutOfMemoryError:
        raise
    except MISFITS as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"{name}: the network fails on a plain pair of sentences ({cause}). Check that its tokenizer and "
            "config.json belong to it."
        ) from error
    if not logits.isfinite().all():
        raise InputError(f"{name}: the network returned NaN or infinity. Check its weights.")
    return logits
