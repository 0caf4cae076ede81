"""Settings on workers: those that a task carries from its caller, and the defaults for all other code."""

import functools
import os
import socket
from collections import Counter
from collections.abc import Callable
from typing import Any

from ... import machine, settings
from ...errors import require

# The kernel threads that one task may use. Dask already runs a task on each of its own threads.
_thread_share = 1


def _run(config: settings.Changes, function: Callable[..., Any], *arguments: Any) -> Any:
    with settings.override(**{**config, "threads": min(config["threads"], _thread_share)}):
        return function(*arguments)


def with_config(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function`, bound to the settings that are in force now."""
    return functools.partial(_run, settings.get_config(), function)


def adopt(config: settings.Changes, task_threads: dict[str, int]) -> None:
    """Set this process's defaults, given how many task threads share each host's CPUs."""
    global _thread_share
    cpus = machine.usable_cpus()
    _thread_share = max(cpus // task_threads.get(socket.gethostname(), cpus), 1)
    adopted = config.copy()
    adopted["threads"] = min(config["threads"], _thread_share)
    settings.set_config(**adopted)


def _describe(dask_worker: Any) -> tuple[str, int, int]:
    return socket.gethostname(), os.getpid(), dask_worker.state.nthreads


def configure(client: Any) -> None:
    """Make the caller's settings the defaults of the workers, and bring their fallbacks to its log.

    It holds for workers that join or restart later. Each task gets its share of its host's CPUs as threads.
    """
    require("distributed", "dask")
    from .plugin import Defaults

    workers = client.run(_describe).values()
    task_threads: Counter[str] = Counter()
    for host, _, threads in workers:
        task_threads[host] += threads
    client.register_plugin(Defaults(settings.get_config(), dict(task_threads)))
    # A worker inside this process logs here already, and forwarding would feed each record back to it.
    if all((host, process) != (socket.gethostname(), os.getpid()) for host, process, _ in workers):
        client.forward_logging("sparsedispatch")
