"""An S3 server on a loopback port, and an environment that leads every client to it and nowhere else."""

import os
import sys
import urllib.request
from itertools import count

from tests.servers import HOST, PASSWORD, Server, http_get


class ObjectStore(Server):
    def __init__(self):
        super().__init__()
        self.url, self._buckets = f"http://{self.address}", count()

    def use(self, monkeypatch):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        environment = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "dummy-key-id",
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": HOST,
        }
        for name, value in environment.items():
            monkeypatch.setenv(name, value)

    def create_bucket(self):
        name = f"lake{next(self._buckets)}"
        self.client().create_bucket(Bucket=name)
        return f"s3://{name}"

    def put(self, url, content):
        bucket, key = url.removeprefix("s3://").split("/", 1)
        self.client().put_object(Bucket=bucket, Key=key, Body=content)

    def client(self):
        import boto3

        return boto3.Session().client("s3", endpoint_url=self.url)

    def check_credentials(self, checks):
        """It knows no user, so it then refuses everyone."""
        request = urllib.request.Request(
            f"{self.url}/moto-api/reset-auth", b"0" if checks else b"inf", {"Content-Type": "text/plain"}
        )
        http_get(request)

    def _command(self):
        return [sys.executable, "-m", "moto.server", "-H", HOST, "-p", str(self.port)]

    def _ready(self):
        return bool(http_get(f"{self.url}/moto-api/data.json"))
