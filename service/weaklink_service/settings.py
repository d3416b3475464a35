"""The server's settings. Each is read from the variable WEAKLINK_<NAME>."""

import dataclasses
from pathlib import Path
from typing import Annotated, Literal, Self

import joblib
import psutil
from pydantic import (
    BeforeValidator,
    ByteSize,
    Field,
    FilePath,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from weaklink_proto import is_local
from weaklink_service.limits import Limits

MEMORY_QUOTAS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def _split(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _most_of_the_memory() -> ByteSize:
    quotas = [path.read_text().strip() for path in map(Path, MEMORY_QUOTAS) if path.exists()]
    total = min([psutil.virtual_memory().total, *(int(q) for q in quotas if q.isdigit())])
    return ByteSize(total * 3 // 4)


Names = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]
Size = Annotated[ByteSize, Field(gt=0)]


class Settings(BaseSettings):
    """docs/service.md describes every field."""

    model_config = SettingsConfigDict(env_prefix="WEAKLINK_", env_ignore_empty=True)

    listen: str = "127.0.0.1:50051"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    # joblib follows the CPU affinity and the container's quota.
    threads: PositiveInt = Field(default_factory=joblib.cpu_count)
    token: SecretStr | None = None
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    metrics_listen: str = ""
    health_socket: Path | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    drain_seconds: PositiveFloat = 25

    cache_dir: Path = Field(default_factory=lambda: Path.home() / ".cache/weaklink/models")
    cache_bytes: Size = ByteSize(20 << 30)
    resident_models: PositiveInt | None = None
    max_calls: PositiveInt = 32

    max_model_bytes: Size = ByteSize(4 << 30)
    max_parts: PositiveInt = 4096
    max_nodes: PositiveInt = Limits.max_nodes
    max_tensor_bytes: Size = ByteSize(Limits.max_tensor_bytes)
    operator_domains: Names = Limits.operator_domains
    denied_operators: Names = Limits.denied_operators
    batch_memory: ByteSize = ByteSize(Limits.batch_memory)
    max_memory: Size = Field(default_factory=_most_of_the_memory)
    max_response_bytes: Size = ByteSize(1 << 30)
    max_image_seconds: PositiveFloat = Limits.max_image_seconds
    max_stall_seconds: PositiveFloat = 120
    max_call_seconds: PositiveFloat = 3600

    @model_validator(mode="after")
    def _safe(self) -> Self:
        for address in filter(None, (self.listen, self.metrics_listen)):
            host, _, port = address.rpartition(":")
            if not (address.startswith("unix:") or (host and port.isdigit() and int(port) < 65536)):
                raise ValueError(f"{address!r} is not an address. Write it as HOST:PORT.")
        if not (is_local(self.listen) or (self.token and self.token.get_secret_value().strip())):
            raise ValueError(
                f"Other machines can reach {self.listen}, so it needs a token. "
                "Set WEAKLINK_TOKEN, or listen on 127.0.0.1."
            )
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("TLS needs both WEAKLINK_TLS_CERT and WEAKLINK_TLS_KEY.")
        return self

    @property
    def limits(self) -> Limits:
        return Limits(**{x.name: getattr(self, x.name) for x in dataclasses.fields(Limits)})
