"""Time budgets and the notice of a long audit, on a clock that only the service's work moves."""

import math
import re
import time
from types import SimpleNamespace

import pytest

from support import DEMO_MODEL
from weaklink import progress, remote
from weaklink.audit import analyses, clean_run, pace, ranking, screened_sweep, steps, sweep
from weaklink.audit.confusion import stability
from weaklink.audit.screen import rounds
from weaklink.audit.shortcuts import findings, search
from weaklink.layers import sweep_cost
from weaklink.progress import Reporter
from weaklink.remote import batches
from weaklink_proto.tensors import decode
from weaklink_proto.v1 import weaklink_pb2 as pb

# Seconds for one run of the whole model, about as for ResNet-18.
PASS = 0.01


@pytest.fixture
def clock(client, monkeypatch):
    """A suppression takes its share of a run's time, and the estimate is a third too hopeful."""
    model = client.upload(DEMO_MODEL)
    shares = {x.tensor: max(x.cost, pace.LEAST_COST) / model.info.cost for x in model.layers}
    whole_sweep = sum(x.channels * shares[x.tensor] for x in model.layers)
    channel_shares = [shares[x.tensor] for x in model.layers for _ in range(x.channels)]
    clock = SimpleNamespace(spent=0.0)
    clock.monotonic = lambda start=time.monotonic(): start + clock.spent  # noqa: B008
    call = model.transport.call

    def timed_call(request, *rest):
        passes = 1 + len(getattr(request, "sets", ()))
        if isinstance(request, pb.SweepRequest) and request.HasField("pairs"):
            passes += decode(request.pairs).mean(axis=0) @ channel_shares
        elif only := getattr(request, "only", None):
            passes += sum(shares[x.layer] for x in only.channels) or whole_sweep
        if hasattr(request, "batch"):
            clock.spent += PASS * passes * request.batch.images.shape[0]
        return call(request, *rest)

    def in_turn(_, work, items):
        yield from map(work, items)

    speed = remote.Speed(PASS * sweep_cost(model.layers) / model.info.cost * 2 / 3, PASS)
    monkeypatch.setattr(remote, "estimate_sweep", lambda *_: speed)
    monkeypatch.setattr(model.transport, "call", timed_call)
    monkeypatch.setattr(stability, "MOST_RESAMPLES", 2)
    monkeypatch.setattr(analyses, "LEAST_BUDGET", 0)
    # On a busy machine, lines of progress would come between the messages.
    monkeypatch.setattr(progress, "LINE_SECONDS", math.inf)
    for module in (pace, ranking, steps, screened_sweep, clean_run, findings, search):
        monkeypatch.setattr(module, "time", clock)
    for module in (sweep, rounds, ranking, batches):
        monkeypatch.setattr(module, "overlapped", in_turn)
    return clock


@pytest.mark.parametrize(("budget", "holdout"), [(60, 0.2), (300, 0.2), (200, 0)])
def test_a_budget_is_used_and_kept(client, ready, clock, budget, holdout):
    audit = client.audit(DEMO_MODEL, ready, time_budget=budget, holdout=holdout, images=False)
    assert 0.8 * budget < clock.spent < 1.05 * budget
    assert audit.weakest.ranking[0].images >= 2 * audit.summary.counts.swept


@pytest.mark.slow
def test_a_screen_keeps_a_budget_and_reaches_more_images_in_it(client, ready, clock):
    options = {"time_budget": 200, "images": False}
    screened = client.audit(DEMO_MODEL, ready, screen=True, **options)
    assert 0.8 * 200 < clock.spent < 1.05 * 200
    assert screened.summary.counts.swept > 300  # An exact sweep reaches about 200.
    assert screened.summary.sweep.screen.recall_bound >= 0.97


def test_a_long_audit_names_the_quick_way_before_it_sweeps(client, ready, clock, monkeypatch):
    said = []
    monkeypatch.setattr(Reporter, "say", lambda _, message: said.append(message))
    monkeypatch.setattr(pace, "SHORT_SUPPRESSIONS", 0)
    client.audit(DEMO_MODEL, (ready[0][:50], ready[1][:50]), images=False)
    assert said == []

    monkeypatch.setattr(remote, "estimate_sweep", lambda *_: remote.Speed(3, PASS))
    monkeypatch.setattr(remote, "sweep_rows", None)
    with pytest.raises(TypeError):
        client.audit(DEMO_MODEL, (ready[0][:500], ready[1][:500]))
    assert "will take about 23 min" in said[0]
    assert "--sample 4" in said[0]
    # The sweep takes 20 minutes and its analyses 2, and a screen's gradients would take 1.
    assert "With --screen" in said[0]
    whole, least, most = map(int, re.findall(r"(\d+) min", said[0]))
    assert whole - least == pytest.approx(0.85 * 22 - 1, abs=1)
    assert whole - most == pytest.approx(0.5 * 22 - 1, abs=1)


def test_a_budget_that_cannot_be_kept_is_named_before_the_sweep(client, ready, clock, monkeypatch):
    said = []
    monkeypatch.setattr(Reporter, "say", lambda _, message: said.append(message))
    monkeypatch.setattr(remote, "estimate_sweep", lambda *_: remote.Speed(300, PASS))
    monkeypatch.setattr(Reporter, "task", spying(Reporter.task, said))
    monkeypatch.setattr(remote, "sweep_rows", None)
    with pytest.raises(TypeError):
        client.audit(DEMO_MODEL, (ready[0][:50], ready[1][:50]), time_budget=60)
    assert any("overrun the time budget" in x and "about 6 min" in x for x in said)
    assert said[-1] == "Sweeping 144 channels on about 1 of 40 images"


def spying(task, titles):
    return lambda reporter, title, total: titles.append(title) or task(reporter, title, total)
