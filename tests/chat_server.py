"""A chat server on the loopback interface, whose replies a test scripts."""

import json
import math
import re
import threading
from collections.abc import Generator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-test-0123456789abcdef"
BELIEVED = [[0.6, 0.3, 0.1]] * 4
BELIEF = {"definitely true": 0.6, "might be true": 0.3, "definitely false": 0.1}


def beliefs(request):
    """The letter that each belief has in this request's order of the options."""
    prompt = request["messages"][-1]["content"].rpartition("\n\n")[2]  # after any examples
    return {re.search(rf"(?m)^([A-C])\. It (?:is )?{text}$", prompt)[1]: share for text, share in BELIEF.items()}


def step(token, top):
    pairs = top.items() if isinstance(top, dict) else top
    listed = [{"token": text, "logprob": math.log(p) if p > 0 else -9999} for text, p in pairs]
    return {"token": token, "logprob": 0, "top_logprobs": listed}


def completion(*texts, steps=None, finish="stop"):
    choice = {"finish_reason": finish, "logprobs": steps and {"content": steps}}
    choices = [choice | {"index": i, "message": {"role": "assistant", "content": t}} for i, t in enumerate(texts)]
    return {"choices": choices, "usage": {"prompt_tokens": 50, "completion_tokens": 2}, "system_fingerprint": "fp1"}


def with_message(reply, **fields):
    reply["choices"][0]["message"] |= fields
    return reply


def first_token(top):
    return completion("A", steps=[step("A", top)])


def refusal(status, message, **headers):
    return status, {"error": {"message": message}}, {key.replace("_", "-"): value for key, value in headers.items()}


class ChatServer:
    """`answer(request)` gives a completion, (status, body, headers), or None to cut the connection.

    A body is sent as JSON, unless it is a generator of bytes. The requests by which dnli-bench checks the model and
    the context are listed apart, in `checks`, and go to `answer_check`.
    """

    def __init__(self):
        self.answer = lambda request: first_token(beliefs(request))
        self.answer_check = lambda request: first_token({"A": 0.6, "B": 0.3, "C": 0.1})
        self.requests, self.checks, self.keys, self.most_at_once = [], [], set(), 0
        owner, lock, running = self, threading.Lock(), []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                is_check = request["messages"][-1]["content"].startswith(("x x ", "Premise: Two people wait for a"))
                with lock:
                    (owner.checks if is_check else owner.requests).append(request)
                    owner.keys.add(self.headers["Authorization"])
                    running.append(self)
                    owner.most_at_once = max(owner.most_at_once, len(running))
                reply = (owner.answer_check if is_check else owner.answer)(request)
                running.remove(self)
                if reply is None:
                    return
                status, body, headers = reply if isinstance(reply, tuple) else (200, reply, {})
                parts = body if isinstance(body, Generator) else [json.dumps(body).encode()]
                self.send_response(status)
                for name, value in {"Content-Type": "application/json", **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                with suppress(ConnectionError):
                    for part in parts:
                        self.wfile.write(part)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def become(self, answer):
        """Answer every request in this way, as a server with another model or another fault would."""
        self.answer = self.answer_check = answer

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.002,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()
