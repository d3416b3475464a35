"""Clients share a device evenly."""

import threading
from concurrent.futures import ThreadPoolExecutor

from support import wait_for
from weaklink_service.workers.fair_queue import FairQueue


def test_a_client_with_many_calls_gets_no_more_turns_than_one_with_few():
    fair_queue = FairQueue(1)
    served = []
    never = threading.Event()

    def call(client):
        with fair_queue.take(client, never, bool):
            served.append(client)

    with ThreadPoolExecutor(8) as threads, fair_queue.take("a", never, bool):
        for count, client in enumerate("aaaabbc", 1):
            threads.submit(call, client)
            wait_for(lambda count=count: fair_queue.waiting == count)
    assert "".join(served) == "bcabaaa"
