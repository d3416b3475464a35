"""What is remembered of an image saves runs, and changes no result."""

import numpy as np
import pytest

from engine_driver import described, flips_of
from oracle import Oracle
from support import DEMO_MODEL
from weaklink_service.analyses.predict import predict
from weaklink_service.engine import memo
from weaklink_service.engine.network import Network
from weaklink_service.engine.plan import Plan
from weaklink_service.engine.runtime import Device, Session
from weaklink_service.engine.suppressions import Fills
from weaklink_service.limits import Limits


@pytest.fixture
def network(monkeypatch):
    monkeypatch.setattr(memo, "COST_PER_BYTE", 0)
    monkeypatch.setattr(memo, "LEAST_COST", 0)
    return Network({"": DEMO_MODEL}, Device("cpu", 2), Limits())


@pytest.fixture
def sessions_run(monkeypatch):
    sessions = []

    def recording(method):
        return lambda self, *inputs: (sessions.append(self), method(self, *inputs))[1]

    for name in ("run", "run_into"):
        monkeypatch.setattr(Session, name, recording(getattr(Session, name)))
    return sessions


def test_a_full_memo_forgets_what_was_used_longest_ago():
    kept = memo.Memo(2 * (memo.ENTRY_BYTES + 10))
    kept.keep("a", 1, 10)
    kept.keep("b", 2, 10)
    kept.get("a")
    kept.keep("c", 3, 10)
    assert [kept.get(key) for key in "abc"] == [1, None, 3]
    kept.keep("huge", 4, 10**6)
    assert kept.get("huge") is None


def test_only_a_new_image_or_a_suppression_is_run_again(network, ready, sessions_run):
    x = ready[0][:4].copy()
    layers = network.defaults()
    first = np.array(list(predict(network, layers, x, [], Fills())))
    sessions_run.clear()
    x[1, ..., 14, 14] += 1
    again = np.array(list(predict(network, layers, x, [], Fills())))
    assert len(sessions_run) == 1
    assert (again == first).all(axis=1).tolist() == [True, False, True, True]
    off = [(layers[0], index) for index in range(4)]
    assert (np.array(list(predict(network, layers, x, off, Fills()))) != again).any(axis=1).all()


def test_a_sweep_from_remembered_prefixes_finds_the_same_flips(network, ready, sessions_run):
    x = ready[0][:12]
    layers = network.defaults()[1:2]
    plan = Plan(network, layers, 64 << 20, x)
    assert flips_of(plan, x)
    sessions_run.clear()
    flips = flips_of(plan, x[::-1])
    assert plan.chain.plain[0].session not in sessions_run
    assert Oracle(DEMO_MODEL, [*map(described, layers)]).disagreements(x[::-1], flips) == []
