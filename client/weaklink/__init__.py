"""Find the channels that an ONNX CNN's decisions hang on."""

from importlib.metadata import version

from weaklink.api import Client, connect, load, load_concepts
from weaklink.audit.result import Audit
from weaklink.errors import InputError, ServiceError, WeaklinkError, WeaklinkWarning
from weaklink.gate.rules import Rules
from weaklink.model import Flip, Model
from weaklink.study.result import Concepts

__version__ = version("weaklink")
__all__ = [
    "Audit",
    "Client",
    "Concepts",
    "Flip",
    "InputError",
    "Model",
    "Rules",
    "ServiceError",
    "WeaklinkError",
    "WeaklinkWarning",
    "connect",
    "load",
    "load_concepts",
]
