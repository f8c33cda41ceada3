"""A real `polytask serve` on a free port of this machine."""

import http.client
import json
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import uvicorn

from polytask.serving.app import application


def ask(port, path, body=None, **headers):
    """The status and the JSON of the answer. A body makes it a POST."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    content = json.dumps(body) if isinstance(body, dict | list) else body
    connection.request("GET" if body is None else "POST", path, content, headers)
    answer = connection.getresponse()
    return answer.status, json.loads(answer.read())


def wait_until_healthy(port):
    for _ in range(1200):
        try:
            return ask(port, "/health")
        except ConnectionError:
            time.sleep(0.05)
    raise TimeoutError


@contextmanager
def in_a_thread(model, token=None, **options):
    """Gives the port."""
    server = uvicorn.Server(uvicorn.Config(application(model, token, **options), port=0, log_config=None))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        while thread.is_alive() and not server.started:
            time.sleep(0.01)
        yield server.servers[0].sockets[0].getsockname()[1]
    finally:
        server.should_exit = True
        thread.join()


@contextmanager
def as_a_command(*words):
    """Gives the process and the port."""
    command = [sys.executable, "-m", "polytask", "serve", *map(str, words), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            port = int(re.match(r"Serving on http://127\.0\.0\.1:(\d+)", process.stdout.readline())[1])
            wait_until_healthy(port)
            yield process, port
        finally:
            process.terminate()
