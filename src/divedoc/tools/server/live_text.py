"""Pass an answer's text on while it is being generated."""

from collections.abc import Callable

import torch

from ...generation.decoding import answer_text
from .service import Job


class LiveText:
    """A `streamer` for `generate`. It holds back whatever a later token could still change."""

    def __init__(self, job: Job, on_text: Callable[[str], object]) -> None:
        self.job, self.on_text = job, on_text
        self.stops, self.end_ids = job.generator.stops, job.generator.end_ids
        self.ids: list[int] = []
        self.sent = ""

    def put(self, ids: torch.Tensor) -> None:
        is_prompt = ids.ndim > 1
        if is_prompt or not self.job.has_one_candidate():  # The best of several is known only at the end.
            return
        self.ids += [id_ for id_ in ids.tolist() if id_ not in self.end_ids]
        text = answer_text(self.ids, self.stops, skip_special_tokens=False)
        text = text.removesuffix("\ufffd")  # It may stand for the first bytes of a character.
        # The last characters may turn out to begin a stop.
        held_back = max((len(stop.decode()) - 1 for stop in self.stops.strings), default=0)
        self.send_up_to(text[: max(len(text) - held_back, 0)])

    def end(self) -> None:
        """The caller sends the rest, from the finished reply."""

    def send_up_to(self, text: str) -> None:
        if len(text) > len(self.sent):
            self.on_text(text[len(self.sent) :])
            self.sent = text
