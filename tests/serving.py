"""A real `weaklink serve` on loopback, and raw calls to it."""

import contextlib
import hashlib
import json
import socket

import grpc
import psutil

import weaklink
from support import Family
from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_proto.v1.weaklink_pb2_grpc import WeaklinkServiceStub


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Served(contextlib.AbstractContextManager):
    def __init__(self, folder, environment=(), **settings):
        settings = {"cache_dir": folder / "cache", "device": "cpu", **settings}
        variables = {f"WEAKLINK_{k.upper()}": str(v) for k, v in settings.items()}
        self.family = Family(**variables, **dict(environment))
        self.folder = folder
        self.address = "127.0.0.1:0"
        self.start()
        self.channel = grpc.insecure_channel(self.address)
        self.stub = WeaklinkServiceStub(self.channel)

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = self.family.start("serve", "--listen", self.address, stderr=log)
        line = self.process.stdout.readline()
        assert line.startswith("Listening"), (self.folder / "log").read_text()
        self.address = line.split()[-1]

    def __exit__(self, *_):
        self.channel.close()
        self.family.kill_all()
        self.process.communicate()

    def connect(self, **options):
        return weaklink.connect(self.address, **options)

    def events(self):
        lines = (self.folder / "log").read_text().splitlines()
        return [json.loads(line) for line in lines if line.startswith("{")]

    def memory(self):
        total = 0
        for process in self.family.members():
            with contextlib.suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def upload(self, data, **more):
        """Returns the model's id. `more` are other parts, by name."""
        return self.stub.Upload(iter(messages({"": data, **more})), timeout=60).model_id

    def describe(self, identifier):
        return self.stub.Describe(pb.DescribeRequest(model=pb.ModelRef(id=identifier)), timeout=60)


def messages(parts):
    listed = [
        pb.Part(name=k, size=len(v), sha256=hashlib.sha256(v).hexdigest()) for k, v in parts.items()
    ]
    chunks = [pb.UploadRequest(chunk=data) for data in parts.values()]
    return [pb.UploadRequest(manifest=pb.Manifest(parts=listed)), *chunks]
