"""Settings on workers: those that a task carries from its caller, and the defaults for all other code."""

import functools
import os
import socket
from collections import Counter
from collections.abc import Callable
from typing import Any

from ... import machine, settings

# The kernel threads that one task may use. Dask already runs a task on each of its own threads.
_thread_share = 1


def _within_share(config: settings.Changes) -> settings.Changes:
    return {**config, "threads": min(config["threads"], _thread_share)}


def _run(config: settings.Changes, function: Callable[..., Any], *arguments: Any) -> Any:
    with settings.override(**_within_share(config)):
        return function(*arguments)


def with_config(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function`, bound to the settings that are in force now."""
    return functools.partial(_run, settings.get_config(), function)


def _adopt(config: settings.Changes, task_threads: dict[str, int]) -> None:
    """Set this process's defaults, given how many task threads share each host's CPUs."""
    global _thread_share
    cpus = machine.usable_cpus()
    _thread_share = max(cpus // task_threads.get(socket.gethostname(), cpus), 1)
    settings.set_config(**_within_share(config))


def _identify() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


def configure(client: Any) -> None:
    """Make the caller's settings the defaults of the workers, and bring their fallbacks to its log.

    It holds for workers that join or restart later. Each task gets its share of its host's CPUs as threads.
    """
    workers, threads = client.run(_identify), client.nthreads()
    task_threads: Counter[str] = Counter()
    for address, (host, _) in workers.items():
        task_threads[host] += threads.get(address, 0)
    client.register_worker_callbacks(functools.partial(_adopt, settings.get_config(), dict(task_threads)))
    # A worker inside this process logs here already, and forwarding would feed each record back to it.
    if _identify() not in workers.values():
        client.forward_logging("sparsedispatch")
