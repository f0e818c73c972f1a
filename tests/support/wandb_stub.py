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
        self.runs = {}  # what each run last said of itself
        self.projects, self.views = set(), []
        self.sweep, self.commands = None, []  # a sweep's file, and the orders for its agent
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
        query, given = request.get("query", ""), request.get("variables") or {}
        if data := self._answer_of_views(query, given) or self._answer_of_sweeps(query):
            return {"data": data}
        name = given.get("name")
        project = {
            "id": "p",
            "name": given.get("project") or "sfdist",
            "entity": {"id": "e", "name": "team"},
        }
        if "upsertBucket" in query:
            self.history.setdefault(name, [])
            self.runs.setdefault(name, {}).update({k: v for k, v in given.items() if v})
            return {
                "data": {"upsertBucket": {"bucket": {"id": "b", "name": name, "project": project}}}
            }
        if "RunResumeStatus" in query and name in self.history:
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
        if "query ArtifactType" in query:
            return {"data": {"project": None}}
        if "mutation" in query:
            return {"errors": [{"message": "the stub stores no files"}]}
        return {"data": {"viewer": {"id": "u", "entity": "team", "flags": "{}"}}}

    def _answer_of_views(self, query, given):
        """As W&B does, it makes another view of each one that comes with no id."""
        if "upsertModel" in query:
            self.projects.add(given["input"]["name"])
            return {"result": {"project": None, "model": None, "inserted": True}}
        if "allViews" in query:
            edges = [{"node": view} for view in self.views if view["name"] == given["viewName"]]
            return {
                "project": {"allViews": {"edges": edges}}
                if given["name"] in self.projects
                else None
            }
        if "upsertView" in query:
            view = given | {"id": given.get("id") or f"view {len(self.views)}", "updatedAt": None}
            self.views = [other for other in self.views if other["id"] != view["id"]] + [view]
            return {"upsertView": {"view": view}}
        return None

    def _answer_of_sweeps(self, query):
        if "SweepWithRuns" in query:
            return {"project": {"sweep": {"config": self.sweep, "runs": {"edges": []}}}}
        if "createAgent" in query:
            return {"createAgent": {"agent": {"id": "a"}}}
        if "agentHeartbeat" in query:
            commands, self.commands = self.commands, []
            return {"agentHeartbeat": {"commands": json.dumps(commands)}}
        return None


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
