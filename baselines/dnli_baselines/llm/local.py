"""The back end for a transformers checkpoint that runs here: causal, with its chat template, or encoder-decoder."""

import bisect
import datetime
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import transformers
from jinja2 import TemplateError
from numpy.typing import NDArray
from torch import Tensor, nn

from dnli_baselines.cache import ArrayCache, ReplyCache, key_of, seed_of
from dnli_baselines.engine import devices
from dnli_baselines.engine.checkpoint import Checkpoint
from dnli_baselines.engine.runner import load_network
from dnli_baselines.llm.answers import Reply, answer_begun_by, chosen_start, usage_of
from dnli_baselines.llm.prompt import Chat
from dnli_baselines.settings import EngineSettings
from dnli_bench.data import Floats
from dnli_bench.io.errors import InputError
from dnli_bench.io.messages import counted, progress, quoted, some

Ids = tuple[int, ...]

_CACHE_FORMAT = 1  # raise it with any change that alters the probabilities
_TODAY = datetime.date(2024, 7, 26)  # for chat templates that print the date; Llama 3's fall back on this one
_DATE_CALL = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_REMEDY = "Choose one that generates text, or run this one with `baseline softmax`."


def _check_generates(checkpoint: Checkpoint) -> None:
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
        if devices.prefers_onednn(device, self.stock.dtype) and not self._survives_onednn(probe):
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
        devices.use_onednn(self.stock, kept=self.stock.get_output_embeddings())
        with devices.unless_incompatible():
            self.generate(probe, None, 2, 0)  # steps after the first may take another way through the layers
            return self._agree(self._plain_logits([probe]), expected)
        return False

    def _can_share_prefixes(self, probe: Ids) -> bool:
        """Say whether this family's cache of keys and values can be branched, and then gives the same logits."""
        batch = [probe, (*probe[:-3], *probe[:3]), (*probe[::-1][:-3], *probe[:3])]
        with devices.unless_incompatible():
            return self._agree(self._logits_sharing_prefixes(batch, len(probe) - 3), self._plain_logits(batch))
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

    def log_probs(self, batch: Sequence[Ids], groups: Sequence[Sequence[int]], begun: Ids = ()) -> NDArray[np.float32]:
        """Return the log-probability that each reply, once `begun`, goes on with a token of each group."""
        cut = _best_prefix_length(batch) if self._shares_prefixes and not begun else 0
        with torch.inference_mode():
            logits = self._logits_sharing_prefixes(batch, cut) if cut else self._plain_logits(batch, begun)
            logs = logits.float().log_softmax(-1)
            return torch.stack([logs[:, ids].logsumexp(-1) for ids in groups], 1).cpu().numpy()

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


def _equal_length_batches(sequences: Sequence[Ids], batch_tokens: int) -> list[list[Ids]]:
    """Return batches of distinct sequences of equal length, in which those that begin alike lie side by side."""
    batches = []
    for length, group in itertools.groupby(sorted(set(sequences), key=lambda ids: (len(ids), ids)), len):
        alike, size = list(group), max(batch_tokens // length, 1)
        batches += [alike[start : start + size] for start in range(0, len(alike), size)]
    return batches


class LocalBackend:
    """The `Backend` that runs a checkpoint in this process. It loads the network only if the cache lacks something."""

    def __init__(self, checkpoint: Checkpoint, settings: EngineSettings, seed: int) -> None:
        _check_generates(checkpoint)
        self.checkpoint, self.settings, self._seed = checkpoint, settings, seed
        self._device, self._tokenizer = devices.pick_device(settings.device), checkpoint.tokenizer
        self._batch_tokens = settings.batch_tokens or (2048 if self._device.type == "cpu" else 16384)
        self._cache = ArrayCache.for_logits(checkpoint.fingerprint, keep=settings.cache)
        self._replies = ReplyCache(settings.cache)
        self._used: dict[int, tuple[int, int]] = {}
        self._cut: set[Ids] = set()
        self._tokens_of: dict[tuple[str, ...], list[list[int]]] = {}
        software = (_CACHE_FORMAT, torch.__version__, transformers.__version__)
        self._setup = [software, checkpoint.fingerprint, self._device.type, settings.dtype, settings.fast]
        if checkpoint.adapter:
            self._setup.append(checkpoint.adapter.own_config)

    @cached_property
    def _network(self) -> LanguageNetwork:
        probe = self.encode(Chat("", "Two people wait for a late bus. Is it raining?"))
        settings = self.settings
        return LanguageNetwork(self.checkpoint, self._device, settings.dtype, fast=settings.fast, probe=probe)

    def _release(self) -> None:
        """Free the network's memory, unless the settings keep it loaded."""
        if not self.settings.keep_loaded:
            vars(self).pop("_network", None)

    @cached_property
    def _control_tokens(self) -> re.Pattern[str]:
        special = [token.content for token in self._tokenizer.added_tokens_decoder.values() if token.special]
        return re.compile("|".join(map(re.escape, special)) or "(?!)")

    def _apply_template(self, chat: Chat) -> str:
        """Return a chat as the checkpoint's chat template writes it, with a fixed date and with thinking off."""
        template = _DATE_CALL.sub(lambda call: repr(_TODAY.strftime(call[2])), self._tokenizer.get_chat_template())
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    chat.messages,
                    tokenize=False,
                    add_generation_prompt=True,
                    enable_thinking=False,
                    chat_template=template,
                )
            )
        except TemplateError as error:
            raise InputError(
                f"{self.checkpoint.name}: its chat template refuses the prompt ({error}). Leave out the system text."
            ) from error

    def _break_control_tokens(self, text: str) -> str:
        """Put a space into each control token's name in a text, so that the tokenizer reads it as text."""
        return self._control_tokens.sub(lambda found: f"{found[0][0]} {found[0][1:]}", text)

    def encode(self, chat: Chat) -> Ids:
        """Return the token ids of a chat, up to the place where the reply begins."""
        chat = replace(chat, system=self._break_control_tokens(chat.system), user=self._break_control_tokens(chat.user))
        seq2seq = self.checkpoint.config.is_encoder_decoder
        templated = bool(self._tokenizer.chat_template) and not seq2seq
        text = self._apply_template(chat) if templated else "\n\n".join(turn["content"] for turn in chat.messages)
        if not (templated or seq2seq or chat.is_cued):
            text += "\nReasoning:" if chat.reasons else "\nAnswer:"
        return tuple(self._tokenizer(text, add_special_tokens=not templated, verbose=False)["input_ids"])

    def _encode_whole(self, chats: Sequence[Chat], room: int) -> list[Ids]:
        """Return each chat's token ids, or refuse a chat that leaves less than `room` tokens for the reply.

        A prompt is never cut, since its end holds the options.
        """
        sequences, config = list(map(self.encode, chats)), self.checkpoint.config
        positions = getattr(config, "max_position_embeddings", None)
        limits = []
        if positions:
            limits.append(positions if config.is_encoder_decoder else max(positions - room, 0))
        if self.settings.max_length:
            limits.append(self.settings.max_length)
        for chat, ids in zip(chats, sequences, strict=True):
            if limits and len(ids) > min(limits):
                raise InputError(
                    f"{self.checkpoint.name}: the prompt {quoted(chat.user)} has {len(ids):,} tokens, and there is "
                    f"room for {min(limits):,}. Shorten that item, lower --shots or --max-tokens, or choose a model "
                    "with a longer context."
                )
        return sequences

    def answer_tokens(self, answers: Sequence[str]) -> list[list[int]]:
        """Return, for each answer, every token of the vocabulary that begins it."""
        if tuple(answers) not in self._tokens_of:
            tokens: list[list[int]] = [[] for _ in answers]
            for token, number in sorted(self._tokenizer.get_vocab().items()):
                if (answer := answer_begun_by(self._tokenizer.convert_tokens_to_string([token]), answers)) is not None:
                    tokens[answer].append(number)
            if [] in tokens:
                raise InputError(
                    f"{self.checkpoint.name}: no token of it begins the answer {quoted(answers[tokens.index([])])}. "
                    "Reword that option, or use --readout sample."
                )
            self._tokens_of[tuple(answers)] = tokens
        return self._tokens_of[tuple(answers)]

    def first_token(self, chats: Sequence[Chat], answers: Sequence[str], max_tokens: int, what: str) -> Floats:
        if any(chat.reasons for chat in chats):
            kept = self._generate_or_read(
                chats,
                max_tokens,
                what,
                key=lambda ids: key_of(self._setup, ids, list(answers), max_tokens),
                generate=lambda ids: self._reason(ids, answers, max_tokens),
            )
            probs = np.array([reply["probs"] for reply in kept])
        else:
            with devices.explain_out_of_memory(self.checkpoint.name):
                probs = self._probs_at_first_token(chats, answers, what)
        if not np.isfinite(probs).all():
            raise InputError(f"{self.checkpoint.name}: the network returned NaN. Check its weights, or --dtype.")
        return probs

    def _reason(self, ids: Ids, answers: Sequence[str], max_tokens: int) -> dict[str, Any]:
        """Generate the likeliest reply, and return the answers' probabilities at the token where it concludes."""
        [tokens] = self._network.generate(ids, None, max_tokens, 0)

        def text(length: int) -> str:
            return str(self._tokenizer.decode(tokens[:length], skip_special_tokens=True))

        reply, probs = Reply(text(len(tokens)), not self._network.has_ended(tokens)), np.zeros(len(answers))
        if (start := chosen_start(reply, answers)) is not None:
            before = bisect.bisect_right(range(len(tokens)), start, key=lambda at: len(text(at + 1)))
            probs = np.exp(self._network.log_probs([ids], self.answer_tokens(answers), tuple(tokens[:before]))[0])
        return {"texts": [reply.text], "cut": [reply.is_cut], "tokens": len(tokens), "probs": probs.tolist()}

    def _probs_at_first_token(self, chats: Sequence[Chat], answers: Sequence[str], what: str) -> Floats:
        """Return the answers' probabilities from one forward pass for each batch that is not in the cache."""
        sequences, tokens = self._encode_whole(chats, 0), self.answer_tokens(answers)
        done: list[tuple[list[Ids], NDArray[np.float32]]] = []
        to_do = []
        for batch in devices.own_share(_equal_length_batches(sequences, self._batch_tokens), self._device):
            if (kept := self._cache.get(key_of(self._setup, tokens, batch), len(batch))) is None:
                to_do.append(batch)
            else:
                done.append((batch, kept))
        if to_do:
            network = self._network

            def run(batch: list[Ids]) -> NDArray[np.float32]:
                values = network.log_probs(batch, tokens)
                self._cache.put(key_of(self._setup, tokens, batch), values)
                return values

            sizes = [len(batch) * len(batch[0]) for batch in to_do]
            done += zip(to_do, devices.map_batches(run, to_do, sizes, self._device, what), strict=True)
            self._release()
        log_probs: dict[Ids, NDArray[np.float32]] = {}
        for batch, values in devices.gather(done, self._device):
            log_probs.update(zip(batch, values, strict=True))
        self._used |= {hash(ids): (len(ids), 1) for ids in log_probs}
        probs: Floats = np.exp(np.array([log_probs[ids] for ids in sequences], dtype=float))
        return probs

    def _reply_key(self, ids: Ids, samples: int | None, max_tokens: int) -> str:
        return key_of(self._setup, ids, samples, max_tokens, self._seed if samples else None)

    def _generate_or_read(
        self,
        chats: Sequence[Chat],
        max_tokens: int,
        what: str,
        key: Callable[[Ids], str],
        generate: Callable[[Ids], dict[str, Any]],
    ) -> list[dict[str, Any]]:
        """Return what `generate` gives for each chat, from the cache where it is kept."""
        replies = []
        remedy = "Lower --samples or --max-tokens, or use --dtype bfloat16"
        with progress(what, len(chats)) as advance, devices.explain_out_of_memory(self.checkpoint.name, remedy):
            for chat, ids in zip(chats, self._encode_whole(chats, max_tokens), strict=True):
                if (reply := self._replies.get(key(ids))) is None:
                    reply = generate(ids)
                    self._replies.put(key(ids), reply)
                self._used[hash(ids)] = (len(ids), reply["tokens"])
                if chat.reasons and any(reply.get("cut", ())):
                    self._cut.add(ids)
                replies.append(reply)
                advance(1)
        self._release()
        return replies

    def replies(self, chats: Sequence[Chat], samples: int | None, max_tokens: int, what: str) -> list[list[Reply]]:
        def generate(ids: Ids) -> dict[str, Any]:
            drawn = self._network.generate(ids, samples, max_tokens, seed_of(ids, self._seed))
            return {
                "texts": self._tokenizer.batch_decode(drawn, skip_special_tokens=True),
                "cut": [not self._network.has_ended(tokens) for tokens in drawn],
                "tokens": sum(map(len, drawn)),
            }

        kept = self._generate_or_read(
            chats, max_tokens, what, lambda ids: self._reply_key(ids, samples, max_tokens), generate
        )
        return [list(map(Reply, each["texts"], each.get("cut", itertools.repeat(False)))) for each in kept]

    def has_kept(self, chat: Chat, samples: int | None, max_tokens: int, *, logprobs: bool) -> bool:
        if logprobs:  # these are kept by the batch, not by the chat
            return False
        return self._replies.get(self._reply_key(self.encode(chat), samples, max_tokens)) is not None

    def tokens_in(self, chat: Chat) -> int:
        return len(self.encode(chat))

    def spec(self) -> dict[str, Any]:
        return self.checkpoint.spec() | {"dtype": self.settings.dtype}

    def facts(self) -> dict[str, Any]:
        if self._tokenizer.chat_template and _DATE_CALL.search(self._tokenizer.get_chat_template()):
            return self.checkpoint.facts() | {"date_in_template": _TODAY.isoformat()}
        return self.checkpoint.facts()

    def usage(self) -> dict[str, Any]:
        return usage_of(self._used.values())

    def warnings(self) -> list[str]:
        if not self._cut:
            return []
        return [f"for {counted(len(self._cut), 'prompt')}, a reply was cut before its answer. Raise --max-tokens."]
