"""Threads that share objects do not crash the interpreter, and cycles are still freed."""

import subprocess
import sys

# Without `collect_safely`, Python 3.11 dies of this.
RACE = """
import gc, threading, time, weakref
from monitor.base.garbage import collect_safely
collect_safely()

class Shared:
    def __init__(self):
        self.first, self.second = [1], [2]

def look(objects, together):
    together.wait()
    for each in objects:
        each.__dict__

gc.callbacks.append(lambda *_: time.sleep(0.0001))  # gives other threads a turn, as closing a connection does
for _ in range(40):
    arguments = [Shared() for _ in range(3000)], threading.Barrier(2)
    threads = [threading.Thread(target=look, args=arguments) for _ in range(2)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
loop = Shared()
loop.first, is_alive = loop, weakref.ref(loop)
del loop
while is_alive():
    arguments[0].extend(Shared() for _ in range(1000))
    time.sleep(0.1)
"""


def test_two_threads_can_look_at_the_same_objects():
    assert subprocess.run([sys.executable, "-X", "dev", "-c", RACE], timeout=120).returncode == 0
