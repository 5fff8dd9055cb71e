"""Time the local language-model back end against a `generate` loop over single prompts, in one run.

python scripts/time_llm.py [CHECKPOINT [ITEMS]]
"""

import sys
import time

import numpy as np
import torch
import transformers

import dnli_bench
from dnli_baselines.engine.checkpoint import find_checkpoint
from dnli_baselines.llm.local import LocalBackend
from dnli_baselines.llm.prompt import Examples, load_prompt
from dnli_baselines.settings import EngineSettings


def main(name: str = "HuggingFaceTB/SmolLM2-135M-Instruct", items: str = "30") -> None:
    """Time both on the first `items` dev items of ChaosNLI-M, and print how far their probabilities differ."""
    checkpoint, prompt = find_checkpoint(name), load_prompt("nli")
    inputs = dnli_bench.load_task("chaosnli-m").dev.take(np.arange(int(items))).inputs
    chats = prompt.chats(inputs, prompt.orders(3, None), Examples(), stated=False, reason=False)
    answers = prompt.answers_for(inputs.labels)
    backend = LocalBackend(checkpoint, EngineSettings("cpu", cache=False, keep_loaded=True), 0)
    seq2seq = checkpoint.config.is_encoder_decoder
    auto = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
    stock, tokens = auto.from_pretrained(name, dtype=torch.float32), backend.answer_tokens(answers)

    def one_by_one(count: int) -> list[list[float]]:
        found = []
        for chat in chats[:count]:
            ids = torch.tensor([backend.encode(chat)])
            reply = stock.generate(ids, max_new_tokens=1, output_logits=True, return_dict_in_generate=True)
            found.append([float(reply.logits[0][0].softmax(-1)[each].sum()) for each in tokens])
        return found

    one_by_one(2)
    backend.first_token(chats[:2], answers, 1, "warming up")
    start = time.perf_counter()
    theirs = one_by_one(len(chats))
    middle = time.perf_counter()
    ours = backend.first_token(chats, answers, 1, name)
    loop, batched = middle - start, time.perf_counter() - middle
    print(f"{name}: {len(chats)} prompts, {sum(map(backend.tokens_in, chats)):,} tokens")
    print(f"generate loop {loop:.1f} s; dnli-bench {batched:.1f} s; {loop / batched:.2f} times as fast")
    print(f"largest difference in a probability: {np.abs(ours - theirs).max():.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
