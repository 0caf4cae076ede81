"""The process that compiles kernels into the disk cache for another, which sends its requests to stdin."""

import os
import pickle
import queue
import sys
import threading
from contextlib import suppress
from typing import Any

from .jit import fulfil

_IDLE_SECONDS = 20  # after which it gives its memory back; the next request starts another


def _listen(requests: "queue.SimpleQueue[Any]") -> None:
    """Empty the pipe at once, so that the sender never waits for a compilation."""
    try:
        with suppress(EOFError):
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
    finally:
        requests.put(None)


def main() -> None:
    if hasattr(os, "nice"):
        os.nice(19)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    with suppress(queue.Empty):
        while (request := requests.get(timeout=_IDLE_SECONDS)) is not None:
            with suppress(Exception):  # The sender meets the same error if it compiles the kernel itself.
                fulfil(*request)
    os._exit(0)  # The listener may still hold stdin.


if __name__ == "__main__":
    main()
