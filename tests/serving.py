"""Servers for the tests of the page, and a client that does what the page does."""

import socket
import subprocess
import sys
import threading
import time
import uuid
from contextlib import contextmanager

import httpx
import uvicorn

from evenhand.web.desk import Desk
from evenhand.web.server import application


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def in_this_process(worker, job, *arguments):
    return job(*arguments)


@contextmanager
def served(project, *, overlap=0.0, token=None, name="first", port=0):
    """A server on a thread. Yields its address."""
    app = application(Desk(project.path, "cpu", overlap, name), token)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", ws="none"))
    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            until(lambda: server.started)
            yield address
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def command(project, *options):
    """`evenhand serve` as a process. Yields that, and the link which it printed."""
    line = [sys.executable, "-m", "evenhand", "serve", project.path, "--port", "0", *options]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


class Labeller:
    def __init__(self, address, name="first"):
        self.http = httpx.Client(
            base_url=f"{address.rstrip('/')}/api/", timeout=90, trust_env=False
        )
        self.name, self.tab = name, uuid.uuid4().hex
        self.project = self.get("summary")["project"]

    def get(self, path, **query):
        return self.http.get(path, params=query).raise_for_status().json()

    def post(self, path, **body):
        body = {"project": self.project, "name": self.name, **body}
        return self.http.post(path, json=body).raise_for_status().json()

    def hand(self, count=5, holding=()):
        return self.post("hand", tab=self.tab, count=count, holding=holding)["items"]

    def answer(self, labels, request=None, **options):
        self.post(
            "answers", request=(request := request or uuid.uuid4().hex), labels=labels, **options
        )
        return request

    def fitted(self, labels):
        until(
            lambda: (
                self.get("summary")["model"] == {"fitting": False, "labels": labels, "error": None}
            )
        )
