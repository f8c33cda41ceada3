"""As much of a W&B server, on loopback, as a client needs to start a run, stream its figures and finish it."""

import gzip
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.down(self.path, body):
            return self.answer(503, {})
        if not self.path.endswith(("/graphql", "/file_stream")):
            return self.answer(404, {})
        request = json.loads(gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body)
        if self.path.endswith("/file_stream"):
            self.server.streams.setdefault(self.path.split("/")[-2], []).append(request)
            return self.answer(200, {})
        return self.answer(200, {"data": self.data_for(request["query"], request.get("variables") or {})})

    def do_PUT(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.answer(503 if self.server.down(self.path, body) else 200, {})

    def data_for(self, query, variables):
        if "upsertBucket" in query:
            self.server.upserts.append(variables)
            project = {"name": variables.get("project"), "entity": {"name": "team"}}
            run = {"id": "stored", "name": variables.get("name"), "displayName": variables.get("displayName")}
            return {"upsertBucket": {"bucket": run | {"project": project}}}
        if "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"{self.server.url}/upload"} for name in variables["files"]]
            return {"createRunFiles": {"runID": "stored", "uploadHeaders": [], "files": files}}
        return {"viewer": {"id": "me", "entity": "team", "username": "me"}} if "viewer" in query else {}

    def answer(self, status, content):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def wandb_server():
    """`upserts` and `streams` (by run id) keep what it got. Requests for which `down(path, body)` holds fail."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.upserts, server.streams, server.down = [], {}, lambda path, body: False
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
