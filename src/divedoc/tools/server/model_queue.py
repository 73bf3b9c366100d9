"""Give the model one request at a time, in the order of arrival."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack

import torch


class ModelQueue:
    """The model has a thread of its own, so that the server keeps answering while it works."""

    def __init__(self, model: torch.nn.Module) -> None:
        stacks = [module for module in model.modules() if isinstance(module, torch.nn.ModuleList)]
        self._layers = [layer for stack in stacks for layer in stack]
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="model")
        # Requests wait at this lock, because the executor's own queue would keep the pages of cancelled ones.
        self._turn = asyncio.Lock()

    async def run[Result](self, work: Callable[[], Result]) -> Result:
        """If the calling task is cancelled, the work stops before the model's next layer."""
        is_abandoned = threading.Event()
        async with self._turn:
            try:
                return await asyncio.wrap_future(self._thread.submit(self._run_until, is_abandoned, work))
            finally:
                is_abandoned.set()

    def _run_until[Result](self, is_abandoned: threading.Event, work: Callable[[], Result]) -> Result:
        """A stopping criterion would come too late: nearly all of a page's time passes before its first token."""

        def stop_if_abandoned(layer: torch.nn.Module, inputs: object) -> None:
            if is_abandoned.is_set():
                raise CancelledError

        with ExitStack() as hooks:
            for layer in self._layers:
                hooks.enter_context(layer.register_forward_pre_hook(stop_if_abandoned))
            return work()
