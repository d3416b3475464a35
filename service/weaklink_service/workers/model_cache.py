"""What a worker keeps between calls, so that it need not build it again."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from weaklink_proto.tensors import Array
from weaklink_service.engine.device import default_memory, release_memory
from weaklink_service.engine.network import Network
from weaklink_service.engine.plan import Plan
from weaklink_service.engine.probe import Shape, is_usual_shape
from weaklink_service.engine.runtime import Device
from weaklink_service.errors import (
    InputError,
    LimitError,
    OutOfMemoryError,
    ServiceError,
    UnknownModelError,
)
from weaklink_service.graph.layers import Layer
from weaklink_service.limits import Limits
from weaklink_service.tasks.task import TaskRequest

Built = TypeVar("Built")


class ModelCache:
    """One model, at the input shape and with the layers that were last asked for."""

    def __init__(self, device: Device, limits: Limits) -> None:
        self.device = device
        self.limits = limits
        self.parts: Mapping[str, Path] = {}
        self._network: Network | None = None
        self._request = TaskRequest()
        self._plan: Plan | None = None
        # What the last call that needs gradients built, with the key that it was built for.
        self._kept: tuple[object, Any] | None = None
        # Asked once, before the model's own batches have taken any.
        self._default_memory = functools.cache(default_memory)
        # The shape that the model gets when a caller gives none.
        self._usual_shape: Shape | None = None

    def network(self, shape: Shape | None, request: TaskRequest, size_hint: Shape = ()) -> Network:
        held = self._network
        shape = shape or self._usual_shape
        if held is not None and request == self._request and shape == held.image_shape:
            return held
        held = self._network = self._plan = self._kept = None
        try:
            self._network = Network(self.parts, self.device, self.limits, shape, request, size_hint)
        except (OutOfMemoryError, MemoryError):
            raise LimitError(
                "The model needs more memory for one image than the server has."
            ) from None
        except ServiceError:
            raise
        except FileNotFoundError:
            raise UnknownModelError("The model has left the cache. Upload it again.") from None
        except Exception as error:  # A damaged file can trip the parsers in any way at all.
            logging.getLogger(__name__).debug("Loading failed", exc_info=True)
            raise InputError(
                f"The model is damaged, or is not valid ONNX ({type(error).__name__} while "
                "reading it). Check it with onnx.checker, or export it again."
            ) from error
        self._request = request
        is_usual = shape is None and is_usual_shape(self._network.source, self._network.image_shape)
        if is_usual or all(self._network.source.declared_shape[1:]):
            self._usual_shape = self._network.image_shape
        return self._network

    def kept(
        self,
        kind: Callable[[Network, tuple[Layer, ...]], Built],
        network: Network,
        layers: tuple[Layer, ...],
    ) -> Built:
        """It holds copies of the weights, so it stays only until a sweep, or another, is wanted."""
        if self._kept is None or self._kept[0] != (kind, layers):
            self._kept = None
            self._kept = (kind, layers), kind(network, layers)
        built: Built = self._kept[1]
        return built

    def plan(self, network: Network, layers: Sequence[Layer], memory: int, images: Array) -> Plan:
        self._kept = None
        if memory <= 0:
            memory = self.limits.batch_memory or self._default_memory(network.device)
        if network.device.kind == "cpu":
            memory = min(memory, self.limits.max_memory // 2)
        if self._plan is None or (self._plan.layers, self._plan.memory) != (layers, memory):
            self._plan = None
            release_memory(network.device)
            self._plan = Plan(network, layers, memory, images)
        return self._plan
