"""Evaluation folders that version 2.0.0 wrote. Their answers record neither the pages nor the number type."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...hub.repo import read_json
from .rows import QuestionId

RUN, OLD_FOLDER = "run.json", "from-2.0.0"


def is_old_folder(folder: Path) -> bool:
    with suppress(OSError, ValueError):
        return {"model", "table"} <= read_json(folder / RUN).keys()
    return False


def move_old_files(folder: Path, names: Iterable[str]) -> None:
    """They move as they are. `run.json` goes last, so a move that is cut short is finished by the next run."""
    if (folder / OLD_FOLDER / RUN).exists():
        raise ValueError(f"{folder} holds two runs of version 2.0.0; move {folder / OLD_FOLDER} elsewhere")
    (folder / OLD_FOLDER).mkdir(exist_ok=True)
    for name in (*names, RUN):
        with suppress(FileNotFoundError):
            (folder / name).rename(folder / OLD_FOLDER / name)


def read_old_answers(
    path: Path, run: Mapping[str, object], max_new_tokens: int | None
) -> dict[QuestionId, dict[str, Any]]:
    """By question id. `run` has this run's values for the entries of `run.json` that must be the same."""
    if not is_old_folder(path.parent):
        raise ValueError(f"{path.parent.parent} holds no answers of version 2.0.0; leave --reuse-old-answers out")
    recorded = read_json(path.parent / RUN)
    if others := [name for name, value in run.items() if recorded.get(name) != value]:
        raise ValueError(
            f"{path} holds answers from another {' and another '.join(others)}; leave --reuse-old-answers out"
        )
    if (limit := recorded.get("max_new_tokens")) != max_new_tokens:
        raise ValueError(
            f"{path} holds answers of at most {limit} tokens; "
            f"pass --max-new-tokens {limit}, or leave --reuse-old-answers out"
        )
    answers = {}
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):  # The last line may be cut short.
            answer = json.loads(line)
            answers[answer["question_id"]] = answer
    return answers
