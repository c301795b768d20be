"""Real file servers, and a test's own way to the files on them. It shares no code with the product."""

import getpass
import json
import os
import socket
import sys
from pathlib import Path
from uuid import uuid4

from .servers import Server, program

STORES = ["local", "s3", "sftp", "ftp"]
LOGIN, PASSWORD = "tester", "not-a-real-secret"


class FileServer(Server):
    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class S3(FileServer):
    def command(self):
        return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)]


class Sftp(FileServer):
    def initialize(self):
        for key in ("host_key", "user_key"):
            self.call(program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", self.folder / key)
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)  # sshd wants it when it runs as root
        (self.folder / "config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {self.folder}/host_key\nPidFile none\n"
            f"AuthorizedKeysFile {self.folder}/user_key.pub\nStrictModes no\nPasswordAuthentication no\nUsePAM no\n"
            "Subsystem sftp internal-sftp\nForceCommand internal-sftp\nDisableForwarding yes\n"
        )

    def command(self):
        return [program("sshd"), "-D", "-e", "-f", self.folder / "config"]


class Ftp(FileServer):
    def initialize(self):
        (self.folder / "home").mkdir()

    def command(self):
        account = ["-u", LOGIN, "-P", PASSWORD, "-w", "-d", self.folder / "home"]
        return [sys.executable, "-m", "pyftpdlib", "-i", "127.0.0.1", "-p", str(self.port), *account, *self.options]


SERVERS = {"s3": S3, "sftp": Sftp, "ftp": Ftp}


class Folder:
    """A path where nothing is yet, and the Airflow connection that reaches it."""

    def __init__(self, kind, server, scratch, monkeypatch):
        name, address = uuid4().hex[:10], {"host": "127.0.0.1", "port": server and server.port}
        self.kind, self.server, self.conn_id = kind, server, None if kind == "local" else f"{kind}_{name}"
        self.disk = (server.folder / "home" if kind == "ftp" else scratch) / name
        self.path = {"local": str(self.disk), "sftp": f"sftp://{self.disk}", "ftp": f"ftp:///{name}"}.get(kind)
        settings = {"conn_type": kind, **address, "login": LOGIN, "password": PASSWORD}
        if kind == "sftp":
            self.login = getpass.getuser()
            extra = {"key_file": str(server.folder / "user_key")}
            settings = {"conn_type": kind, **address, "login": self.login, "extra": extra}
        if kind == "s3":
            import boto3

            monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            self.endpoint, self.bucket, self.path = f"http://127.0.0.1:{server.port}", name, f"s3://{name}/out"
            extra = {"endpoint_url": self.endpoint, "region_name": "us-east-1"}
            settings = {"conn_type": "aws", "login": LOGIN, "password": PASSWORD, "extra": extra}
            self.client = boto3.client("s3", aws_access_key_id=LOGIN, aws_secret_access_key=PASSWORD, **extra)
            self.client.create_bucket(Bucket=name)
        if self.conn_id:
            monkeypatch.setenv(f"AIRFLOW_CONN_{self.conn_id.upper()}", json.dumps(settings))

    def everything(self):
        """The bytes of each file, by its path in the folder."""
        if self.kind != "s3":
            return {str(p.relative_to(self.disk)): p.read_bytes() for p in sorted(self.disk.rglob("*")) if p.is_file()}
        keys = (found["Key"] for found in self.client.list_objects_v2(Bucket=self.bucket).get("Contents", ()))
        return {k.removeprefix("out/"): self.client.get_object(Bucket=self.bucket, Key=k)["Body"].read() for k in keys}

    def data(self):
        return {path: content for path, content in self.everything().items() if not path.startswith("_streams_")}

    def put(self, path, content):
        if self.kind == "s3":
            self.client.put_object(Bucket=self.bucket, Key=f"out/{path}", Body=content)
        else:
            (self.disk / path).parent.mkdir(parents=True, exist_ok=True)
            (self.disk / path).write_bytes(content)
