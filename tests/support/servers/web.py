"""`voxsieve web`, run as users run it."""

import os
import sys
import uuid
from contextlib import closing

import httpx

from tests.support.servers.processes import GracefulServer, find_free_port
from voxsieve.schema.web import CreateKeyOptions
from voxsieve.service.web.access import AccessControl
from voxsieve.state.web_store import open_web_store


class WebServer(GracefulServer):
    """`store` is by default a directory in `directory`. `command` may be another that serves the API."""

    def __init__(self, directory, *flags, store=None, collections=("default",), command=("web",)):
        port = find_free_port()
        self.url, self.store, self.collections = f"http://127.0.0.1:{port}", store or directory / "store", collections
        self.spool_directory = directory / "spool"
        arguments = [*command, "--store", self.store, "--port", port, "--spool-directory", self.spool_directory]
        arguments += [*(f"--collection={name}" for name in collections), *flags]
        super().__init__(
            directory, f"web-{port}", [sys.executable, "-m", "voxsieve", *arguments], port, dict(os.environ)
        )

    def create_key(self, role="admin", collections=None):
        """`collections` are separated by commas. Tests may share a Redis, so each key has a random name."""
        options = CreateKeyOptions(name=f"{role}-{uuid.uuid4().hex[:10]}", role=role, collections=collections)
        with closing(open_web_store(self.store)) as store:
            return AccessControl(store).create_key(options)

    def open_client(self, key=None):
        """`key` is from `create_key`."""
        headers = {"authorization": f"Bearer {key.key}"} if key else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=60, verify=False)

    def list_spool_files(self):
        """Uploads and backups."""
        return [path for path in self.spool_directory.iterdir() if path.name not in ("hits", "id")]
