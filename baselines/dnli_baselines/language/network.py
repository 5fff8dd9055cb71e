"""A local language model's forward pass: one decoding step, on sequences of equal length."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from dnli_baselines.engine.checkpoint import Checkpoint
from dnli_baselines.engine.linear import prefers_onednn, use_onednn
from dnli_baselines.engine.padded import INCOMPATIBILITY_ERRORS
from dnli_baselines.engine.weights import load_network
from dnli_bench.errors import InputError
from dnli_bench.text import some

Ids = tuple[int, ...]


_REMEDY = "Choose one that generates text, or run this one with `baseline softmax`."


def check_generates(checkpoint: Checkpoint) -> None:
    """Refuse a checkpoint that is no language model.

    transformers would load an encoder as a causal model, and its answers would mean nothing.
    """
    for name in checkpoint.config.architectures or ():
        if name.endswith(("MaskedLM", "PreTraining", "Classification", "Choice", "Answering")):
            raise InputError(f"{checkpoint.name}: is no language model, but a {name}. {_REMEDY}")


def _load(checkpoint: Checkpoint, dtype: torch.dtype) -> Any:
    """Load a checkpoint as a causal or an encoder-decoder model, or refuse one that lacks weights for that."""
    seq2seq = checkpoint.config.is_encoder_decoder
    auto = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
    network, missing = load_network(checkpoint, auto, dtype=dtype)
    if missing:
        raise InputError(f"{checkpoint.name}: is no language model: it lacks {some(missing, 3)}. {_REMEDY}")
    return network.eval().requires_grad_(False)


def _fuse_gelu(network: nn.Module) -> None:
    """Replace transformers' GELU, which takes several operations, by torch's, which has the same formula."""
    for name, module in list(network.named_modules()):
        if type(module) is transformers.activations.NewGELUActivation:
            network.set_submodule(name, nn.GELU("tanh"))


def _common_length(first: Ids, second: Ids) -> int:
    """Return how many tokens two sequences of equal length share at their start. The last token never counts."""
    return next((at for at, (a, b) in enumerate(zip(first, second, strict=True)) if a != b), len(first) - 1)


def _best_prefix_length(batch: Sequence[Ids]) -> int:
    """Return the length of prefix at which computing each distinct prefix only once saves the most tokens."""
    common = sorted(_common_length(first, second) for first, second in itertools.pairwise(sorted(batch)))
    savings = [(length * (len(common) - index), length) for index, length in enumerate(common)]
    return max(savings, default=(0, 0))[1]


class LanguageNetwork:
    """A loaded language model. It is never given padding, so no family of models can be padded wrongly.

    With `fast`, each shortcut is used only if it gives the network's own logits on the prompt `probe`.
    """

    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: str, *, fast: bool, probe: Ids) -> None:
        self.stock = _load(checkpoint, getattr(torch, dtype)).to(device)
        self._device, self._shares_prefixes = device, False
        if not fast:
            return
        if prefers_onednn(device, self.stock.dtype) and not self._survives_onednn(probe):
            del self.stock  # so that two copies are never held
            self.stock = _load(checkpoint, getattr(torch, dtype)).to(device)
        _fuse_gelu(self.stock)
        with torch.inference_mode():
            self._shares_prefixes = not self.stock.config.is_encoder_decoder and self._can_share_prefixes(probe)

    def _agree(self, found: Tensor, expected: Tensor) -> bool:
        return torch.allclose(found, expected, rtol=0, atol=1e-3 if self.stock.dtype == torch.float32 else 0.5)

    def _survives_onednn(self, probe: Ids) -> bool:
        """Swap in oneDNN's dense layers, and say whether the network still generates, with the same logits."""
        expected = self._plain_logits([probe])
        use_onednn(self.stock, kept=self.stock.get_output_embeddings())
        try:
            self.generate(probe, None, 2, 0)  # steps after the first may take another way through the layers
            return self._agree(self._plain_logits([probe]), expected)
        except INCOMPATIBILITY_ERRORS:
            return False

    def _can_share_prefixes(self, probe: Ids) -> bool:
        """Say whether this family's cache of keys and values can be branched, and then gives the same logits."""
        batch = [probe, (*probe[:-3], *probe[:3]), (*probe[::-1][:-3], *probe[:3])]
        try:
            return self._agree(self._logits_sharing_prefixes(batch, len(probe) - 3), self._plain_logits(batch))
        except INCOMPATIBILITY_ERRORS:
            return False

    def _tensor(self, rows: Sequence[Sequence[int]]) -> Tensor:
        return torch.tensor(rows, device=self._device)

    def _plain_logits(self, batch: Sequence[Ids], begun: Ids = ()) -> Tensor:
        """Return the logits of the token after each prompt and the reply `begun`, from one whole forward pass."""
        if self.stock.config.is_encoder_decoder:
            ids = self._tensor(batch)
            # Some families open every reply with a fixed token after the decoder's start.
            settings = self.stock.generation_config
            opening = [
                token for token in (settings.decoder_start_token_id, settings.forced_bos_token_id) if token is not None
            ]
            if begun:  # it holds that token already
                opening = [*opening[:1], *begun]
            more: dict[str, Any] = {"decoder_input_ids": self._tensor([opening] * len(batch))}
        else:
            ids = self._tensor([(*prompt, *begun) for prompt in batch])
            more = {"logits_to_keep": 1} if self.stock._supports_logits_to_keep() else {}
        logits: Tensor = self.stock(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False, **more).logits
        return logits[:, -1]

    def _logits_sharing_prefixes(self, batch: Sequence[Ids], cut: int) -> Tensor:
        """Return the logits of each reply's first token, computing each distinct prefix of `cut` tokens only once.

        The prompts for the several orders of one item's options begin alike, which is where this saves time.
        """
        beginnings = list(dict.fromkeys(ids[:cut] for ids in batch))
        past = self.stock.base_model(input_ids=self._tensor(beginnings), use_cache=True).cache
        past.batch_select_indices(self._tensor([[beginnings.index(ids[:cut]) for ids in batch]])[0])
        logits: Tensor = self.stock(
            input_ids=self._tensor([ids[cut:] for ids in batch]),
            attention_mask=torch.ones_like(self._tensor(batch)),
            cache=past,
            logits_to_keep=1,
        ).logits
        return logits[:, -1]

    def next_token(self, batch: Sequence[Ids]) -> Tensor:
        """Return the logits of each reply's first token, (sequences, vocabulary)."""
        cut = _best_prefix_length(batch) if self._shares_prefixes else 0
        logits = self._logits_sharing_prefixes(batch, cut) if cut else self._plain_logits(batch)
        return logits.float()

    def token_after(self, ids: Ids, begun: Ids) -> Tensor:
        """Return the logits of the token that follows the beginning of a reply, (1, vocabulary)."""
        return self._plain_logits([ids], begun).float()

    def has_ended(self, reply: Sequence[int]) -> bool:
        """Say whether the network itself ended a reply that it generated."""
        ends = self.stock.generation_config.eos_token_id
        return not set(reply).isdisjoint(ends if isinstance(ends, list) else [ends])

    def generate(self, ids: Ids, samples: int | None, max_tokens: int, seed: int) -> list[list[int]]:
        """Return the tokens of `samples` sampled replies or, with None, of the likeliest reply.

        Samples follow the model's own distribution: the checkpoint's preferred temperature and cut-offs are set aside.
        """
        torch.manual_seed(seed)
        drawing = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0, "num_return_sequences": samples}
        prompt = self._tensor([ids])
        replies = self.stock.generate(
            input_ids=prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=max_tokens,
            min_length=0,
            num_beams=1,
            repetition_penalty=1.0,
            no_repeat_ngram_size=0,
            do_sample=samples is not None,
            **(drawing if samples else {}),
        )
        start = 1 if self.stock.config.is_encoder_decoder else len(ids)  # after the decoder's start, or the prompt
        return list(replies[:, start:].tolist())
