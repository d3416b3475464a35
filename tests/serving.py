"""A real server on loopback, and raw calls to it."""

import contextlib
import hashlib
import json
import socket

import grpc
import numpy as np
import psutil

import weaklink
from support import Family, write_model
from weaklink.remote.private_server import SERVER_COMMAND
from weaklink_proto.tensors import encode
from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_proto.v1.weaklink_pb2_grpc import WeaklinkServiceStub


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Served(contextlib.AbstractContextManager):
    """Starts what `weaklink serve` runs. With `by_command`, it pays for that command's start too."""

    def __init__(self, folder, environment=(), by_command=False, **settings):
        self._by_command = by_command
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
            if self._by_command:
                self.process = self.family.start("serve", "--listen", self.address, stderr=log)
            else:
                self.family.environment["WEAKLINK_LISTEN"] = self.address
                self.process = self.family.start(command=SERVER_COMMAND, stderr=log)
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
        """Upload a model, with any other parts by name, and return its id."""
        return self.stub.Upload(iter(messages({"": data, **more})), timeout=300).model_id

    def describe(self, identifier):
        return self.stub.Describe(pb.DescribeRequest(model=pb.ModelRef(id=identifier)), timeout=300)


def messages(parts):
    listed = [
        pb.Part(name=k, size=len(v), sha256=hashlib.sha256(v).hexdigest()) for k, v in parts.items()
    ]
    chunks = [pb.UploadRequest(chunk=data) for data in parts.values()]
    return [pb.UploadRequest(manifest=pb.Manifest(parts=listed)), *chunks]


def looping_model(path):
    """Write a model that loads at once, and loops as many times as its input's largest value."""
    text = """g (float[1, 4] x) => (float[1, 4] y) {
        top = ReduceMax<keepdims = 0>(x)\n n = Cast<to = 7>(top)\n yes = Constant<value = bool {1}>()
        y = Loop(n, yes, x) <body = b (int64 i, bool c, float[1, 4] v) => (bool d, float[1, 4] w) {
            d = Identity(c)\n w = Neg(v) }> }"""
    return write_model(path, text)


def endless_request(model_id):
    """Make a request on which the looping model never ends."""
    images = encode(np.full((1, 4), 1e15, "f"))
    return pb.PredictRequest(batch=pb.Batch(model=pb.ModelRef(id=model_id), images=images))
