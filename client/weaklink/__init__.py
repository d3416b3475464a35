"""Find the channels that an ONNX CNN's decisions hang on."""

from importlib.metadata import version

from weaklink.api.audit import Audit, load
from weaklink.api.client import Client
from weaklink.api.connection import connect
from weaklink.compare.result import Comparison, load_comparison
from weaklink.concepts.result import Concepts, load_concepts
from weaklink.contrast.steps import Contrast
from weaklink.decisions import Decisions
from weaklink.errors import InputError, ServiceError, WeaklinkError, WeaklinkWarning
from weaklink.explain.steps import Explanations
from weaklink.gate.rules import Rules
from weaklink.model import Flip, Model
from weaklink.repair.steps import Repair
from weaklink.stress.result import StressTest, load_stress

__version__ = version("weaklink")
__all__ = [
    "Audit",
    "Client",
    "Comparison",
    "Concepts",
    "Contrast",
    "Decisions",
    "Explanations",
    "Flip",
    "InputError",
    "Model",
    "Repair",
    "Rules",
    "ServiceError",
    "StressTest",
    "WeaklinkError",
    "WeaklinkWarning",
    "connect",
    "load",
    "load_comparison",
    "load_concepts",
    "load_stress",
]
