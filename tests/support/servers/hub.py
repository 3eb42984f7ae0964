"""A mock of Hugging Face's file API, on loopback."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

MAIN_COMMIT = "1" * 40


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.snapshots = {}  # (repository, commit) to {filename: content}.
        self.requests = []  # (method, path, headers).
        self.max_body_bytes = None  # Close the connection after this many bytes of a response body.

    def __enter__(self):
        Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def publish_files(self, repository, files, commit=MAIN_COMMIT):
        self.snapshots[repository, commit] = files


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.command, self.path, self.headers))
        path = self.path.partition("?")[0].removeprefix("/api/models")
        _, owner, name, action, revision, *filename_parts = path.split("/")
        commit = MAIN_COMMIT if revision == "main" else revision
        files = self.server.snapshots.get((f"{owner}/{name}", commit), {})
        listing = json.dumps([{"type": "file", "path": filename, "size": 1, "oid": "0"} for filename in files]).encode()
        body = listing if files and action == "tree" else files.get("/".join(filename_parts))
        if body is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", commit)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: self.server.max_body_bytes])

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass
