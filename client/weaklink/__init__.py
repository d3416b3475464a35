"""Find the channels that an ONNX CNN's decisions hang on."""

from importlib.metadata import version

from weaklink.api.audit import Audit, load
from weaklink.api.client import Client
from weaklink.api.connection import connect
from weaklink.concepts.result import Concepts, load_concepts
from weaklink.decisions import Decisions
from weaklink.errors import InputError, ServiceError, WeaklinkError, WeaklinkWarning
from weaklink.gate.rules import Rules
from weaklink.model import Flip, Model

__version__ = version("weaklink")
__all__ = [
    "Audit",
    "Client",
    "Concepts",
    "Decisions",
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
