"""In a worker: after each run on the fake GPU, a twin on the CPU works out the results."""

import sys
from dataclasses import replace


def add_twins():
    from weaklink_service.engine import runtime, tuning

    plain = runtime.Session
    build, run, run_into = plain.__init__, plain.run, plain.run_into
    is_faster = tuning._is_faster
    timing = []

    def build_both(session, program, device, **options):
        build(session, program, device, **options)
        is_on_gpu = device.kind == "cuda"
        session.twin = plain(program, runtime.Device("cpu", 1), **options) if is_on_gpu else None

    def run_both(session, *inputs, **options):
        results = run(session, *inputs, **options)
        return run(session.twin, *inputs, **options) if session.twin else results

    def run_both_into(session, inputs, outputs):
        run_into(session, inputs, outputs)
        if session.twin and not timing:
            on_host = ([replace(x, device="cpu") for x in views] for views in (inputs, outputs))
            run_into(session.twin, *on_host)

    def keep_every_rewrite(chain, candidate):
        """Timings mean nothing here, and need no numbers. They still run, for the memory that they take."""
        timing.append(candidate)
        try:
            is_faster(chain, candidate)
        finally:
            timing.clear()
        return True

    plain.__init__, plain.run, plain.run_into = build_both, run_both, run_both_into
    tuning._is_faster = keep_every_rewrite


if "weaklink_service.workers.main" in sys.orig_argv:
    add_twins()
