"""A stand-in for the hub on loopback, which serves one model from a folder."""

import hashlib
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REPO, COMMIT = "someone/small", "a" * 40


@contextmanager
def serve_model(folder, home, weights_take_s=0.0, cut_short=False):
    """Yields the environment that points a process at it, and the list of the paths that were asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            files = {file.name: file.read_bytes() for file in folder.iterdir()}
            listing = [
                {"type": "file", "path": name, "size": len(data), "oid": "0"} for name, data in files.items()
            ]
            name = self.path.partition("?")[0].rpartition("/")[2]
            body = json.dumps(listing).encode() if "/tree/" in self.path else files.get(name)
            if body is None or REPO not in self.path:
                self.send_response(404)
                self.send_header("X-Error-Code", "EntryNotFound" if REPO in self.path else "RepoNotFound")
                self.send_header("X-Repo-Commit", COMMIT)
                self.end_headers()
                return
            self.send_response(200)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                time.sleep(weights_take_s * name.endswith(".safetensors"))
                self.wfile.write(body[: len(body) // 2] if cut_short and "safetensors" in name else body)

        do_HEAD = do_GET

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        yield (
            {"HF_ENDPOINT": endpoint, "HF_HOME": str(home), "HF_HUB_CACHE": str(home), "HF_HUB_OFFLINE": "0"},
            asked,
        )
        server.shutdown()
