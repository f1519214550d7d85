"""One loopback server that plays Ollama's model management, its library and Hugging Face.

It has two ages. Ollama 0.24 converts safetensors and ignores a GGUF file's chat template, as seen on a real
one. With `is_recent` it does the reverse, as Ollama's source (server/create.go) has it from September 2026.

Run as a program it is `ollama serve`, with the models named in $FAKE_OLLAMA_MODELS.
"""

import hashlib
import json
import os
import struct
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

CONVERTIBLE = ("LlamaForCausalLM", "Qwen2ForCausalLM")
MLX_TYPES = ("", "int4", "int8", "nvfp4", "mxfp4", "mxfp8")


def text(value):
    return struct.pack("<Q", len(value)) + value.encode()


def gguf_file(name="", chat_template="<|im_start|>"):
    settings = {
        "general.architecture": "llama",
        "general.name": name,
        "tokenizer.chat_template": chat_template,
    }
    pairs = [text(key) + struct.pack("<I", 8) + text(value) for key, value in settings.items()]
    return b"GGUF" + struct.pack("<IQQ", 3, 0, len(pairs)) + b"".join(pairs)


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class FakeOllama(ThreadingHTTPServer):
    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.models, self.blobs, self.created, self.requests = [], {}, [], []
        self.library = {}  # Sizes by name:tag, or None when it is out of reach.
        self.repositories = {}  # Each a dict of contents by file name.
        self.work_events = None  # Replaces the streamed reply to a pull or a create.
        self.send_at_most = []  # For each large download in turn, the bytes sent before the line breaks.
        self.tamper = lambda content: content
        self.has_ranges = True
        self.is_recent = False
        self.parsers = {"qwen3.5", "qwen3-coder", "qwen3-vl-thinking", "qwen3-vl-instruct"}

    def requests_to(self, part):
        return [headers for path, headers in self.requests if part in path]

    def refusal(self, body):
        """The status and the words with which a create fails, if it does."""
        files, quantize = self.files_of(body), body.get("quantize", "")
        if not any(name.endswith(".safetensors") for name in files):
            if self.is_recent and quantize:
                return 400, "create-time quantization is only supported for safetensors imports"
            return (
                None if all(data[:4] == b"GGUF" for data in files.values()) else (500, "invalid file magic")
            )
        if self.is_recent:
            unsupported = 400, f'unsupported quantize type "{quantize}"'
            return (503, "MLX runtime unavailable") if quantize in MLX_TYPES else unsupported
        if (architecture := json.loads(files["config.json"])["architectures"][0]) not in CONVERTIBLE:
            return 500, f'unsupported architecture "{architecture}"'
        return None if "tokenizer.json" in files else (500, "unknown tokenizer format")

    def files_of(self, body):
        return {name: self.blobs[digest] for name, digest in body.get("files", {}).items()}

    def describe(self, model):
        content = b"".join(model["files"].values())
        similar = "<|im_start|>{{ .Role }}" if b"<|im_start|>" in content else "{{ .Prompt }}"
        template = model.get("template", similar)
        has_tools = ".Tools" in template or model.get("parser") in self.parsers
        has_tools |= self.is_recent and (b"tools" in content or b"tool_call" in content)
        return {"template": template, "capabilities": ["completion", *["tools"] * has_tools]}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, body, status=200, at_most=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data[:at_most])

    def do_HEAD(self):
        self.reply(b"", 200 if self.path.rpartition("/")[2] in self.server.blobs else 404)

    def do_GET(self):
        server, parts = self.server, unquote(self.path).split("/")[1:]
        server.requests.append((self.path, dict(self.headers)))
        if self.path == "/api/version":
            self.reply({"version": "0.24.0", "pid": os.getpid(), "variables": list(os.environ)})
        elif self.path == "/api/tags":
            self.reply({"models": [{"name": name + ":latest" * (":" not in name)} for name in server.models]})
        elif parts[0] == "v2" and server.library is None:
            self.reply(b"Blocked", 403)
        elif parts[0] == "v2" and (size := server.library.get(f"{parts[2]}:{parts[4]}")):
            self.reply({"layers": [{"size": size - 100}, {"size": 100}]})
        elif parts[:2] == ["api", "models"] and "/".join(parts[2:4]) in server.repositories:
            self.list_files(server.repositories["/".join(parts[2:4])])
        elif parts[2:4] == ["resolve", "main"]:
            self.send_file(server.tamper(server.repositories["/".join(parts[:2])]["/".join(parts[4:])]))
        else:
            self.reply({"error": "not found"}, 404)

    def list_files(self, files):
        entries = [{"type": "directory", "path": "onnx", "size": 0, "oid": "0"}]
        for name, content in files.items():
            large = {"lfs": {"oid": sha256(content)}} if len(content) > 1000 else {}
            entries.append(
                {"type": "file", "path": name, "size": len(content), "oid": sha256(content), **large}
            )
        self.reply(entries)

    def send_file(self, content):
        start = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0]) * self.server.has_ranges
        limits = self.server.send_at_most if len(content) > 1000 else []
        self.reply(content[start:], 206 if start else 200, limits.pop(0) if limits else None)

    def do_POST(self):
        server, data = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        server.requests.append((self.path, dict(self.headers)))
        if self.path == f"/api/blobs/sha256:{sha256(data)}":
            server.blobs[f"sha256:{sha256(data)}"] = data
            self.reply(b"", 201)
        elif self.path in ("/api/pull", "/api/create"):
            self.pull_or_create(json.loads(data))
        elif self.path == "/api/show":
            found = [one for one in server.created if one["model"] == json.loads(data)["model"]]
            self.reply(*([server.describe(found[-1])] if found else [{"error": "not found"}, 404]))
        else:
            self.reply({"error": "bad request"}, 400)

    def do_DELETE(self):
        name = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["model"]
        self.server.created = [one for one in self.server.created if one["model"] != name]
        self.server.models = [one for one in self.server.models if one != name]
        self.reply(b"")

    def pull_or_create(self, body):
        is_streamed = body.get("stream", True)
        if refusal := self.server.refusal(body):
            status, words = refusal
            self.reply({"error": words}, 200 if is_streamed and status != 400 else status)
        elif is_streamed:
            events = self.server.work_events or self.work(body)
            self.reply(b"".join(json.dumps(event).encode() + b"\n" for event in events))
        else:
            self.reply(self.work(body)[-1])

    def work(self, body):
        if "files" in body:
            self.server.created.append({**body, "files": self.server.files_of(body)})
        self.server.models.append(body["model"])
        steps = [{"status": "pulling 1a2b", "total": 4_000_000, "completed": n * 2_000_000} for n in (1, 2)]
        return [{"status": "pulling manifest"}, *steps, {"status": "success"}]


if __name__ == "__main__":
    assert sys.argv[1:] == ["serve"]
    fake = FakeOllama(urlsplit(os.environ["OLLAMA_HOST"]).port)
    fake.models = os.environ["FAKE_OLLAMA_MODELS"].split()
    fake.serve_forever()
