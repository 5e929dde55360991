"""An S3-compatible server. `bucket` gives each test its own."""

import os
import secrets
from dataclasses import dataclass

import pytest

from services import free_port

KEY, SECRET = "test-key", "planted-S3cret"


@dataclass
class Bucket:
    client: object
    name: str

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)

    def address(self, key=""):
        return f"s3://{self.name}/{key}"


@pytest.fixture(scope="session")
def s3_endpoint():
    from moto.server import ThreadedMotoServer

    port = free_port()
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{port}"
    server.stop()


@pytest.fixture
def bucket(s3_endpoint, monkeypatch):
    """An empty bucket. The AWS_ variables name this server and its keys, and nothing else."""
    import boto3

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": s3_endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    client = boto3.client(
        "s3", endpoint_url=s3_endpoint, aws_access_key_id=KEY, aws_secret_access_key=SECRET
    )
    name = f"test-{secrets.token_hex(4)}"
    client.create_bucket(Bucket=name)
    return Bucket(client, name)
