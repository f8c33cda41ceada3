"""`polytask serve` on loopback, beside a bare FastAPI route that runs the export. The default model on census.

    python benchmarks/serving.py [requests] [memory]

Each request is one row. The 32 clients are connections of one process, which has the machine's other core.
"""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import pandas as pd
from common import header, main, row, run

import polytask
from polytask.tables.datasets.census import census

CLIENTS = 32
BARE = """
import json, sys, fastapi, onnxruntime, uvicorn
from model_prepare import Preparer

app, session = fastapi.FastAPI(), onnxruntime.InferenceSession("model.onnx")
prepare = Preparer(json.load(open("model_inputs.json")))

@app.post("/predict")
async def predict(request: fastapi.Request):
    return [each.tolist() for each in session.run(None, prepare((await request.json())["rows"]))]

uvicorn.run(app, port=int(sys.argv[-1]), log_level="warning")
"""


@contextmanager
def server(*words: str | Path, folder: str = ".") -> Iterator[tuple[int, int]]:
    """Gives its port and its process id."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, *words, "--port", str(port)]
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, env=os.environ | {"OMP_NUM_THREADS": "1"}
    ) as process:
        try:
            while process.poll() is None:
                with socket.socket() as trial:
                    if not trial.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.1)
            yield port, process.pid
        finally:
            process.terminate()


def load(port: int, total: int) -> tuple[float, int]:
    """Requests per second, and how many failed."""
    rows = pd.read_parquet(census()["path"])[:2000].to_dict("records")
    bodies = [json.dumps({"rows": [each]}).encode() for each in rows]
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"

    async def client(first: int) -> int:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        failed = 0
        for at in range(first, total, CLIENTS):
            writer.write(head % len(bodies[at % len(bodies)]) + bodies[at % len(bodies)])
            answer = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.findall(rb"content-length: (\d+)", answer)[0]))
            failed += not answer.startswith(b"HTTP/1.1 200")
        writer.close()
        return failed

    async def clients() -> int:
        return sum(await asyncio.gather(*map(client, range(CLIENTS))))

    start = time.perf_counter()
    failed = asyncio.run(clients())
    return total / (time.perf_counter() - start), failed


def requests() -> bool:
    folder = run("seed=0")
    with tempfile.TemporaryDirectory() as scratch:
        polytask.load(folder).export(Path(scratch, "model.onnx"))
        with server("-c", BARE, folder=scratch) as (bare, _), server("-m", "polytask", "serve", folder) as (ours, _):
            rounds = [(load(bare, 3000), load(ours, 3000)) for _ in range(5)]
    header(f"{CLIENTS} clients", "requests per second", "errors")
    found = []
    for title, own in zip(("a bare route with the export", "`polytask serve`"), zip(*rounds, strict=True), strict=True):
        found.append((median(rate for rate, _ in own), sum(failed for _, failed in own)))
        row([title, f"{found[-1][0]:,.0f}", found[-1][1]])
    return found[1][0] >= found[0][0] / 2 and not found[1][1]


def memory() -> bool:
    header("`polytask serve`, after requests", "memory, MB", "errors")
    sizes, failed = [], 0
    with server("-m", "polytask", "serve", run("seed=0")) as (port, process):
        for done, more in ((10_000, 10_000), (50_000, 40_000), (100_000, 50_000)):
            failed += load(port, more)[1]
            sizes.append(int(re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{process}/status").read_text())[0]) / 1000)
            row([f"{done:,}", f"{sizes[-1]:.0f}", failed])
    return sizes[-1] <= 1.02 * sizes[0] and not failed


if __name__ == "__main__":
    main(requests, memory)
