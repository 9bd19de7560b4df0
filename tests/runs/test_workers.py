"""Worker processes leave nothing behind."""

import subprocess
import sys

# Holding up the thread that feeds the workers makes a rare race with the program's end certain.
SLOW_CLEAN_UP = """
import _multiprocessing, threading, time

def unlink_slowly(name, unlink=_multiprocessing.sem_unlink):
    unlink(name)
    time.sleep(0.02 if threading.current_thread() is threading.main_thread() else 0.3)

def feed_slowly(*arguments):
    feed(*arguments)
    time.sleep(0.1)

_multiprocessing.sem_unlink = unlink_slowly
from joblib.externals.loky.backend.queues import Queue
from retadapt._runs.workers import Workers

feed, Queue._feed = Queue._feed, feed_slowly
with Workers(2, jobs=2, threads=False) as workers:
    print(sorted(workers.run(pow, [3, 4])))
time.sleep(0.2)
"""


def test_a_program_that_ends_soon_after_its_workers_ends_quietly():
    done = subprocess.run([sys.executable, "-c", SLOW_CLEAN_UP], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[(0, 8), (1, 16)]\n", "")
