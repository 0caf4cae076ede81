"""The worker plugin behind `configure`. It alone needs ``distributed``."""

from typing import Any

from distributed import WorkerPlugin

from ... import settings
from .workers import adopt


class Defaults(WorkerPlugin):
    """Sets a worker's defaults when it joins. A newer one replaces it, as they have one name."""

    name = "sparsedispatch"

    def __init__(self, config: settings.Changes, task_threads: dict[str, int]) -> None:
        self.config, self.task_threads = config, task_threads

    def setup(self, worker: Any) -> None:
        adopt(self.config, self.task_threads)
