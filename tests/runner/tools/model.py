"""A scripted model on loopback. It speaks both APIs, and refuses the histories that they refuse."""

import contextlib
import json
import threading
from collections import deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "model-key-4f9a27c1d8e3"


@dataclass
class Says:
    text: str = ""
    calls: tuple = ()  # Pairs of a name and arguments; a string is sent as the arguments' own text.
    cut_off: bool = False
    tokens: tuple | None = (100, 10)


@dataclass
class Raw:
    status: int
    body: bytes = b'{"error": {"message": "scripted"}}'
    missing_bytes: int = 0  # It promises this many more, and hangs up.


def runs(*commands, **fields):
    return Says(calls=[("run_command", {"command": each}) for each in commands], **fields)


def _openai(said, ids):
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": _text(arguments)}}
        for id, (name, arguments) in zip(ids, said.calls, strict=True)
    ]
    reason = "length" if said.cut_off else "tool_calls" if calls else "stop"
    message = {"role": "assistant", "content": said.text or None, "tool_calls": calls or None}
    usage = said.tokens and {"prompt_tokens": said.tokens[0], "completion_tokens": said.tokens[1]}
    return {"choices": [{"index": 0, "message": message, "finish_reason": reason}], "usage": usage}


def _anthropic(said, ids):
    blocks = [{"type": "text", "text": said.text}] * bool(said.text) + [
        {"type": "tool_use", "id": id, "name": name, "input": arguments}
        for id, (name, arguments) in zip(ids, said.calls, strict=True)
    ]
    reason = "max_tokens" if said.cut_off else "tool_use" if said.calls else "end_turn"
    usage = said.tokens and {"input_tokens": said.tokens[0], "output_tokens": said.tokens[1]}
    return {"type": "message", "role": "assistant", "content": blocks, "stop_reason": reason, "usage": usage}


def _text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _parts(message, kind):
    blocks = message["content"] if isinstance(message["content"], list) else []
    return [each for each in blocks if each["type"] == kind]


def _check_history(messages):
    """Each call is well formed and is answered at once, and no message is empty."""
    waiting = []
    for message in messages:
        assert message["content"] or message.get("tool_calls")
        answers = [each["tool_use_id"] for each in _parts(message, "tool_result")]
        answers += [message["tool_call_id"]] if message["role"] == "tool" else []
        assert answers == waiting[: len(answers)] and (answers or not waiting)
        del waiting[: len(answers)]
        for call in message.get("tool_calls", ()):
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
            waiting.append(call["id"])
        for call in _parts(message, "tool_use"):
            assert isinstance(call["input"], dict)
            waiting.append(call["id"])
    assert not waiting and messages[-1]["role"] != "assistant"


class Model:
    def __init__(self, url):
        self.url, self.requests, self.script = url, [], deque()

    def settings(self, api):
        base = f"{self.url}/v1" if api == "openai" else self.url
        return {"model": "scripted", "model_api": api, "model_base_url": base, "model_api_key": KEY}

    def will(self, *replies):
        """Each is a Says or a Raw, or a function that makes one from the last thing that it was told."""
        self.requests, self.script = [], deque(replies)

    @property
    def told(self):
        """All that the last request held of the user's words and the tools' results, in order."""
        found = []
        for message in self.requests[-1]["messages"]:
            if message["role"] in ("user", "tool"):
                found += [each["content"] for each in _parts(message, "tool_result")] or [message["content"]]
        return found

    def answer(self, path, headers, request):
        self.requests.append(request)
        if KEY not in (headers["x-api-key"], (headers["authorization"] or "").removeprefix("Bearer ")):
            return Raw(401)
        try:
            _check_history(request["messages"])
            reply = self.script.popleft()
        except (AssertionError, ValueError, IndexError) as error:
            return Raw(400, json.dumps({"error": {"message": f"unscripted: {error!r}"}}).encode())
        reply = reply(self.told[-1]) if callable(reply) else reply
        if isinstance(reply, Raw):
            return reply
        ids = [f"call_{len(self.requests)}_{index}" for index in range(len(reply.calls))]
        render = {"/v1/chat/completions": _openai, "/v1/messages": _anthropic}[path]
        return Raw(200, json.dumps(render(reply, ids)).encode())


@contextlib.contextmanager
def open_model():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            reply = model.answer(self.path, self.headers, request)
            self.send_response(reply.status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(reply.body) + reply.missing_bytes))
            self.send_header("retry-after-ms", "10")
            self.end_headers()
            self.wfile.write(reply.body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        model = Model(f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield model
        finally:
            server.shutdown()
