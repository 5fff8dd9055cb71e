"""Check the client against a real llama.cpp server. Needs `pip install gguf`.

Its probabilities on the demo task must agree with the local back end's. A prompt that is longer than its context must
be refused, and new weights under the old name must be noticed.

python scripts/check_llama_server.py PATH/TO/llama-server [more flags for `baseline llm`]
"""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from real_servers import (
    MODEL,
    agrees_with_local,
    free_port,
    notices_a_new_model,
    refuses_a_cut_prompt,
    serving,
    write_gguf,
)

CONTEXT = 512


def main(server: str, *flags: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, port = Path(scratch), free_port()
        weights, endpoint = folder / "model.gguf", f"http://127.0.0.1:{port}/v1"
        command = [server, "--offline", "-m", str(weights), "--host", "127.0.0.1", "--port", str(port)]

        @contextmanager
        def serve(altered: bool) -> Iterator[None]:
            write_gguf(weights, altered=altered)
            with serving([*command, "-c", str(CONTEXT), "-np", "1", "-t", "1"], f"http://127.0.0.1:{port}/health"):
                yield

        with serve(False):
            passed = [
                agrees_with_local(MODEL, endpoint, folder, *flags),
                refuses_a_cut_prompt(MODEL, endpoint, folder, CONTEXT),
            ]
        passed.append(notices_a_new_model(MODEL, endpoint, folder, serve))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main(*sys.argv[1:])
