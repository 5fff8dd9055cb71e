"""Check that a real llama.cpp server and the local back end agree on the demo task. Needs `pip install gguf`.

python scripts/check_llama_server.py PATH/TO/llama-server [more flags for `baseline llm`]
"""

import sys
import tempfile
from pathlib import Path

from real_servers import MODEL, agrees_with_local, free_port, serving, write_gguf


def main(server: str, *flags: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_gguf(weights := Path(scratch, "model.gguf"))
        port = free_port()
        command = [server, "--offline", "-m", str(weights), "--host", "127.0.0.1", "--port", str(port), "-c", "2048"]
        with serving(command, f"http://127.0.0.1:{port}/health"):
            agrees = agrees_with_local(MODEL, f"http://127.0.0.1:{port}/v1", Path(scratch), *flags)
    sys.exit(not agrees)


if __name__ == "__main__":
    main(*sys.argv[1:])
