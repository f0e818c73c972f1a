"""SeaweedFS on loopback, behind a proxy that can fail as a real store does."""

import contextlib
import http.client
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from manifests import free_ports
from processes import wait_until

KEY_ID, SECRET, BUCKET = "AKIDFORTESTS", "secret-for-tests", "bucket"
_SLOW_DOWN = f"<Error><Code>SlowDown</Code><AWSAccessKeyId>{KEY_ID}</AWSAccessKeyId></Error>"


class Proxy(ThreadingHTTPServer):
    """`outage` is None, "503", "hang up", or "lose one answer" to a put that does arrive.

    It may also be a status and a code, with which the next request is refused.
    """

    request_queue_size = 64

    def __init__(self, store_port):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.store_port, self.outage = store_port, None
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_port}",
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
        }

    def handle_error(self, *_):
        """Clients are killed in the middle of their requests."""


class _Forwarder(BaseHTTPRequestHandler):
    def forward(self):
        size, outage = int(self.headers.get("Content-Length", 0)), self.server.outage
        if len(body := self.rfile.read(size)) < size or outage == "hang up":
            return
        if outage == "503":
            self.answer(503, [("Content-Length", len(_SLOW_DOWN))], _SLOW_DOWN.encode())
            return
        if isinstance(outage, tuple):
            self.server.outage, text = None, f"<Error><Code>{outage[1]}</Code></Error>"
            self.answer(outage[0], [("Content-Length", len(text))], text.encode())
            return
        store = http.client.HTTPConnection("127.0.0.1", self.server.store_port)
        with contextlib.closing(store):
            store.request(self.command, self.path, body, dict(self.headers))
            content = (response := store.getresponse()).read()
        if outage == "lose one answer" and self.command == "PUT":
            self.server.outage = None
            return
        self.answer(response.status, response.getheaders(), content)

    def answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


@contextlib.contextmanager
def s3_server(folder):
    """Yields the proxy, once the bucket takes objects."""
    from obstore.store import S3Store

    credentials = [{"accessKey": KEY_ID, "secretKey": SECRET}]
    user = {"name": "tester", "credentials": credentials, "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    services = [f"{s}.port{k}" for s in ("master", "volume", "filer", "s3") for k in ("", ".grpc")]
    ports = dict(zip(services, free_ports(len(services)), strict=True))
    command = ["weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}"]
    command += [f"-s3.config={folder}/users.json", "-s3.port.iceberg=0", "-volume.max=200"]
    command += ["-master.volumeSizeLimitMB=256", *(f"-{k}={port}" for k, port in ports.items())]

    def takes_objects():
        shell = ["weed", "shell", f"-master=127.0.0.1:{ports['master.port']}.{master_grpc}"]
        create = f"s3.bucket.create -name {BUCKET}"
        with contextlib.suppress(Exception):
            subprocess.run(shell, input=create, text=True, capture_output=True, timeout=20)
            return store.put("ready", b"yes")

    with contextlib.ExitStack() as stack:
        log, master_grpc = (
            stack.enter_context((folder / "log").open("w")),
            ports["master.port.grpc"],
        )
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        stack.callback(stack.enter_context(server).kill)
        proxy = stack.enter_context(Proxy(ports["s3.port"]))
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        stack.callback(proxy.shutdown)
        options = {"client_options": {"allow_http": True}, "retry_config": {"max_retries": 0}}
        store = S3Store(BUCKET, config=proxy.variables, **options)
        wait_until(takes_objects, timeout_s=90, every_s=0.5)
        yield proxy
