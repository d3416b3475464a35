"""A real worker is ended when its call stalls, or runs for too long."""

import pytest

from serving import endless_request, looping_model
from weaklink_service.errors import LimitError
from weaklink_service.settings import Settings
from weaklink_service.workers.pool import Pool
from weaklink_service.workers.process import Call


@pytest.mark.parametrize("limit", ["max_stall_seconds", "max_call_seconds"])
def test_a_call_that_never_ends_is_ended(tmp_path, limit):
    settings = Settings(device="cpu", threads=1)
    pool = Pool(settings)
    (worker,) = pool.workers
    # The limit is set only now, so that it does not govern the worker's start.
    setattr(settings, limit, 0.5)
    parts = {"": str(looping_model(tmp_path / "m.onnx"))}
    call = Call("Predict", "model", parts, endless_request("model").SerializeToString(), "client")
    try:
        with pytest.raises(LimitError, match=f"WEAKLINK_{limit.upper()}"):
            list(pool.run(call))
        assert not worker.alive
    finally:
        pool.close()
