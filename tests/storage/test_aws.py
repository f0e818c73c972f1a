"""Profiles and roles, as the AWS command line takes them, and what an actor is told of them."""

import os
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock

import pytest

from sfdist.base import aws, s3_client
from sfdist.base.errors import SfdistError


@pytest.fixture(autouse=True)
def home(tmp_path):
    others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    own = {"AWS_CONFIG_FILE": f"{tmp_path}/config", "AWS_EC2_METADATA_DISABLED": "true"}
    with mock.patch.dict(os.environ, others | own | {"HOME": str(tmp_path)}, clear=True):
        (tmp_path / "config").write_text(
            "[profile lab]\nregion = eu-north-1\nendpoint_url = http://127.0.0.1:9\n"
            "aws_access_key_id = LAB\naws_secret_access_key = secret\n"
            "[profile admin]\nsource_profile = lab\n"
            "role_arn = arn:aws:iam::123456789012:role/admin\n"
        )
        yield tmp_path


LAB = {
    "region": "eu-north-1",
    "endpoint": "http://127.0.0.1:9",
    "access_key_id": "LAB",
    "secret_access_key": "secret",
}


def test_a_profile_reaches_a_node_that_lacks_it_with_every_setting_of_the_store(home):
    kms = {"AWS_SERVER_SIDE_ENCRYPTION": "aws:kms", "AWS_SSE_KMS_KEY_ID": "mine"}
    os.environ.update(kms, AWS_PROFILE="lab", AWS_CONTAINER_AUTHORIZATION_TOKEN="the driver's")
    assert aws.store_settings() == LAB
    identity = aws.Identity.of_this_process()
    node = {"AWS_PROFILE": "other", "AWS_SESSION_TOKEN": "old", "AWS_ENDPOINT_URL_S3": "http://x"}
    with mock.patch.dict(os.environ, node | {"HOME": str(home)}, clear=True):
        identity.adopt()
        assert aws.store_settings() == LAB
        assert kms.items() <= os.environ.items()
        assert "AWS_CONTAINER_AUTHORIZATION_TOKEN" not in os.environ


KEYS = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        ({"AWS_PROFILE": "lob"}, "lob"),
        ({}, "no keys"),
        (KEYS | {"AWS_CREDENTIAL_EXPIRATION": "2020-01-01T00:00:00Z"}, "expired"),
    ],
)
def test_having_no_identity_is_said_at_once(profile, cause):
    os.environ.update(profile)
    with pytest.raises(SfdistError, match=f"no credentials: .*{cause}.*AWS_PROFILE"):
        s3_client.request("bucket-never-met", "key", lambda store: pytest.fail("it was sent"))


class Sts(BaseHTTPRequestHandler):
    """Gives keys that are about to expire, or the next of its server's refusals."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.calls += 1
        expiry = (datetime.now(UTC) + timedelta(minutes=1)).isoformat()
        status, text = (
            200,
            (
                f"<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>ROLE{self.server.calls}"
                "</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken>"
                f"<Expiration>{expiry}</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>"
            ),
        )
        if self.server.refusals:
            code = self.server.refusals.pop()
            status, text = 400, f"<ErrorResponse><Error><Code>{code}</Code></Error></ErrorResponse>"
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())


def test_a_roles_keys_are_renewed_though_the_service_falters(monkeypatch):
    def key():
        return s3_client.request("bucket", "key", lambda store: store.config["access_key_id"])

    monkeypatch.setattr(s3_client, "_answered", set())
    with HTTPServer(("127.0.0.1", 0), Sts) as sts:
        sts.calls, sts.refusals = 0, []
        threading.Thread(target=sts.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{sts.server_port}"
        os.environ.update(AWS_PROFILE="admin", AWS_ENDPOINT_URL=address, AWS_MAX_ATTEMPTS="1")
        assert key() == "ROLE1"
        assert key() == "ROLE2"
        sts.refusals = ["Throttling", "IDPCommunicationError"]
        aws._found.cache_clear()  # as in an actor that starts now, with no keys to fall back on
        assert key() == "ROLE5"
        given = aws.Identity.of_this_process().given
        sts.shutdown()
    assert (given["AWS_PROFILE"], "AWS_ACCESS_KEY_ID" in given) == ("admin", False)


def test_a_run_on_disk_needs_no_identity_after_one_on_a_store(monkeypatch):
    monkeypatch.setattr(s3_client, "_answered", {"bucket"})
    before = dict(os.environ)
    s3_client.Access().adopt()
    assert dict(os.environ) == before
