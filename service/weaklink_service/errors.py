"""Failures whose message is meant for the caller."""


class ServiceError(Exception):
    """A fault of the service itself."""


class InputError(ServiceError):
    """The model or the request is at fault."""


class LimitError(InputError):
    """The model is past one of the server's limits."""


class UnknownModelError(ServiceError):
    """The store does not hold the model."""


class DeviceError(ServiceError):
    """The device cannot do the work."""


class OutOfMemoryError(DeviceError):
    """A batch did not fit."""


class WorkerDiedError(ServiceError):
    """The worker ended in the middle of a call."""


class BusyError(ServiceError):
    """The call may succeed later."""


class CancelledError(ServiceError):
    """The caller went away."""
