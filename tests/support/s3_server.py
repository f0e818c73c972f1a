"""SeaweedFS or MinIO on loopback, behind a proxy that can fail as a real store does."""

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

    It may also be a status and a code, with which the next request is refused, or a function from
    a request to those or to None. `requests` has the method, headers and bytes of each.
    """

    request_queue_size = 64

    def __init__(self, store_port, host="127.0.0.1"):
        super().__init__((host, 0), _Forwarder)
        self.store_port, self.outage, self.requests = store_port, None, []
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://{host}:{self.server_port}",
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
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
            self.server.outage = None
        if isinstance(refusal := outage(self) if callable(outage) else outage, tuple):
            text = f"<Error><Code>{refusal[1]}</Code></Error>"
            self.answer(refusal[0], [("Content-Length", len(text))], text.encode())
            return
        store = http.client.HTTPConnection("127.0.0.1", self.server.store_port)
        with contextlib.closing(store):
            store.request(self.command, self.path, body, dict(self.headers))
            content = (response := store.getresponse()).read()
        self.server.requests.append((self.command, self.headers, len(body) + len(content)))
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
def seaweedfs(folder):
    """Yields the proxy, once the bucket takes objects."""
    credentials = [{"accessKey": KEY_ID, "secretKey": SECRET}]
    user = {"name": "tester", "credentials": credentials, "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    services = [f"{s}.port{k}" for s in ("master", "volume", "filer", "s3") for k in ("", ".grpc")]
    ports = dict(zip(services, free_ports(len(services)), strict=True))
    command = ["weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}"]
    command += [f"-s3.config={folder}/users.json", "-s3.port.iceberg=0", "-volume.max=200"]
    command += ["-master.volumeSizeLimitMB=256", *(f"-{k}={port}" for k, port in ports.items())]

    def make_bucket():
        master = f"-master=127.0.0.1:{ports['master.port']}.{ports['master.port.grpc']}"
        create = f"s3.bucket.create -name {BUCKET}"
        subprocess.run(
            ["weed", "shell", master], input=create, text=True, capture_output=True, timeout=20
        )

    with _serving(command, folder, ports["s3.port"], make_bucket) as proxy:
        yield proxy


@contextlib.contextmanager
def minio(folder):
    """Before September 2025, it lets If-Match pass on a key that is absent."""
    (folder / "data" / BUCKET).mkdir(parents=True)
    (port,) = free_ports(1)
    user = f"MINIO_ROOT_USER={KEY_ID}", f"MINIO_ROOT_PASSWORD={SECRET}", f"HOME={folder}"
    command = ["env", *user, "MINIO_BROWSER=off", "MINIO_UPDATE=off", "minio", "server", "data"]
    with _serving([*command, f"--address=127.0.0.1:{port}"], folder, port, lambda: None) as proxy:
        yield proxy


@contextlib.contextmanager
def _serving(command, folder, port, make_bucket):
    from obstore.store import S3Store

    def takes_objects():
        with contextlib.suppress(Exception):
            make_bucket()
            return store.put("ready", b"yes")

    with contextlib.ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        stack.callback(stack.enter_context(server).kill)
        proxy = stack.enter_context(Proxy(port))
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        stack.callback(proxy.shutdown)
        options = {"client_options": {"allow_http": True}, "retry_config": {"max_retries": 0}}
        config = {name: value for name, value in proxy.variables.items() if "EC2" not in name}
        store = S3Store(BUCKET, config=config, **options)
        wait_until(takes_objects, timeout_s=90, every_s=0.5)
        yield proxy
