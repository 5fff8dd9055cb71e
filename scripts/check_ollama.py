"""Check the client against a real Ollama, on the demo task. Needs `pip install gguf`.

Its probabilities must agree with the local back end's. A prompt that is longer than its context must be refused, and so
must a thought that leaves no room for an answer. New weights under the old name must be noticed.

Install Ollama apart from llama.cpp: with both in one conda environment, its runner crashes.

python scripts/check_ollama.py PATH/TO/ollama [more flags for the comparison, such as --split dev]
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from real_servers import (
    agrees_with_local,
    free_port,
    is_refused,
    notices_a_new_model,
    refuses_a_cut_prompt,
    serving,
    write_gguf,
)

_SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
_TEMPLATES = {
    "plain": (
        f"<|im_start|>system\n{{{{ or .System `{_SYSTEM}` }}}}<|im_end|>\n"
        "<|im_start|>user\n{{ .Prompt }}<|im_end|>\n<|im_start|>assistant\n"
    ),
    # Ollama takes what stands around .Thinking for a thought's tags, so this model's first sentence is its thought.
    "thinker": (
        "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ if .Thinking }}Well{{ .Thinking }}.{{ end }}{{ .Content }}"
        "<|im_end|>\n{{ end }}<|im_start|>assistant\nWell"
    ),
}
_CONTEXT = 500
_PARAMETERS = f"PARAMETER num_ctx {_CONTEXT}\nPARAMETER num_thread 1\n"


def main(ollama: str, *flags: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, host = Path(scratch), f"127.0.0.1:{free_port()}"
        own = {"HOME": scratch, "OLLAMA_HOST": host, "OLLAMA_MODELS": f"{scratch}/models", "OLLAMA_NO_CLOUD": "1"}
        environment, endpoint = os.environ | own, f"http://{host}/v1"

        @contextmanager
        def serve(altered: bool) -> Iterator[None]:
            write_gguf(folder / "model.gguf", altered=altered)
            with serving([ollama, "serve"], f"http://{host}", environment):
                for name, template in _TEMPLATES.items():
                    (folder / name).write_text(f'FROM ./model.gguf\nTEMPLATE """{template}"""\n{_PARAMETERS}')
                    command = [ollama, "create", name, "-f", str(folder / name)]
                    subprocess.run(command, env=environment, check=True, capture_output=True)
                yield

        with serve(False):
            passed = [
                agrees_with_local("plain", endpoint, folder, *flags),
                refuses_a_cut_prompt("plain", endpoint, folder, _CONTEXT),
                is_refused("A thought that is cut", "--max-tokens", "thinker", folder, "--endpoint", endpoint),
            ]
        passed.append(notices_a_new_model("plain", endpoint, folder, serve))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main(*sys.argv[1:])
