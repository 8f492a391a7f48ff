"""Keep eight processes recording on one home, and kill fifty of them at random. Run by test_crashes.py.

Each says on standard output what it has recorded. They are forked before tracing starts, to save imports.
"""

import itertools
import os
import random
import signal
import time

from hermes_tracing import session
from tests.support.product import journal, over_http, running_turn, sender_module, worker  # noqa: F401

# Busier than in real life, so that kills land in every step: rotating, collecting and sending.
journal.PART_BYTES = 5000
worker.POLL_SECONDS = 0.03


def record_for_ever(number, ready):
    for turn in itertools.count():
        # Every other session is one that all the processes race to begin.
        with session(id=f"{number}-{turn}" if turn % 2 else f"shared-{number // 8}-{turn}") as mine:
            span_id = running_turn.get().span.span_id
            os.write(1, f"began {mine.lineage['span_id']}\nbegan {span_id}\n".encode())
            if turn == 0:
                os.close(ready)
            time.sleep(0.02)
        os.write(1, f"ended {span_id}\n".encode())


def spawn(number):
    waiting, ready = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            signal.alarm(220)  # in case the test dies first
            record_for_ever(number, ready)
        finally:
            os.abort()
    os.close(ready)
    os.read(waiting, 1)
    os.close(waiting)
    return pid


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    assert os.waitpid(pid, 0)[1] == signal.SIGKILL


if __name__ == "__main__":
    chance = random.Random(5)
    running = [spawn(number) for number in range(8)]
    for number in range(8, 58):
        time.sleep(chance.uniform(0, 0.1))
        kill(running.pop(chance.randrange(8)))
        running.append(spawn(number))
    for pid in running:
        kill(pid)
