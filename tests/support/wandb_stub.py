"""Enough of W&B's server, on loopback, for the real client. It can be made to fail."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class WandbStub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.outage = None  # or "stall" or "500"
        self.history = {}  # the rows of each run, by its id
        self.closing = threading.Event()
        self.variables = {
            "WANDB_BASE_URL": f"http://127.0.0.1:{self.server_port}",
            "WANDB_API_KEY": "0" * 40,
            "WANDB_MODE": "online",
            "WANDB_ERROR_REPORTING": "false",
        }
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def answer(self, path, request):
        if path.endswith("/file_stream"):
            lines = request.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
            self.history[path.split("/")[-2]] += map(json.loads, lines)
            return {"exitcode": None, "limits": {}}
        name = (request.get("variables") or {}).get("name")
        project = {"id": "p", "name": "sfdist", "entity": {"id": "e", "name": "team"}}
        if "upsertBucket" in request.get("query", ""):
            self.history.setdefault(name, [])
            return {
                "data": {"upsertBucket": {"bucket": {"id": "b", "name": name, "project": project}}}
            }
        if "RunResumeStatus" in request.get("query", "") and name in self.history:
            rows = self.history[name]
            bucket = dict.fromkeys(("logLineCount", "eventsLineCount"), 0) | {
                "id": "b",
                "name": name,
                "historyLineCount": len(rows),
                "historyTail": json.dumps([json.dumps(row) for row in rows[-1:]]),
                "eventsTail": "[]",
                "summaryMetrics": "{}",
                "config": "{}",
                "wandbConfig": '{"t": 1}',
            }
            return {"data": {"model": project | {"bucket": bucket}}}
        if "mutation" in request.get("query", ""):
            return {"errors": [{"message": "the stub stores no files"}]}
        return {"data": {"viewer": {"id": "u", "entity": "team", "flags": "{}"}}}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        if self.server.outage == "stall":
            self.server.closing.wait()
        elif self.server.outage:
            self.send_error(500)
        else:
            answer = json.dumps(self.server.answer(self.path, json.loads(body or "{}"))).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

    do_HEAD = do_POST

    def log_message(self, *_):
        pass
