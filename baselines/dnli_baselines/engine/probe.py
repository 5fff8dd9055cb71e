"""The reference that every way of running a network is held to: its own forward pass, one input at a time."""

from typing import Any

import torch
from torch import Tensor

from dnli_baselines.engine.batches import Batch, encode, make_batches
from dnli_baselines.engine.checkpoint import Checkpoint, first_line_of
from dnli_baselines.engine.padded import INCOMPATIBILITY_ERRORS, Padding
from dnli_bench.errors import InputError

# Two of one length, and an odd and an even amount of padding.
_PAIRS = [
    ("A dog runs.", "It moves."),
    ("A cat sleeps.", "It rests."),
    ("A man sings loudly.", "It rains."),
    ("Two people wait for a late bus on a cold street, and one of them reads.", "They are not at home today."),
]


def probe_of(checkpoint: Checkpoint) -> Batch:
    """Return the probe, a small batch of mixed lengths on which the ways of running a network are compared."""
    return make_batches(encode(checkpoint.tokenizer, _PAIRS, checkpoint.max_length)[0], 10**6)[0]


@torch.no_grad()
def reference_logits(network: Any, probe: Batch, name: str) -> Tensor:
    """Return the network's logits for the probe, from one forward pass for each sequence.

    The network must be in float32: in half precision, rounding would hide a padding that it does not ignore.
    """
    try:
        logits = Padding("single").logits(network, probe.sequences).cpu()
    except torch.OutOfMemoryError:
        raise
    except INCOMPATIBILITY_ERRORS as error:
        raise InputError(
            f"{name}: the network fails on a plain pair of sentences ({first_line_of(error)}). Check that its "
            "tokenizer and config.json belong to it."
        ) from error
    if not logits.isfinite().all():
        raise InputError(f"{name}: the network returned NaN or infinity. Check its weights.")
    return logits
