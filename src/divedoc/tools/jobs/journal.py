"""An evaluation's folder. Each answer is written as it comes, so a run that is killed goes on where it was."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ...base.errors import counted
from ...base.files import json_bytes, write_files
from ...hub.repo import read_json
from .questions import QuestionId, Questions, Result

RUN, ANSWERS, BAD_ROWS, SUBMISSION = "run.json", "answers.jsonl", "bad_rows.jsonl", "submission.json"


class Journal:
    def __init__(self, folder: Path, run: Mapping[str, object]) -> None:
        """`run` holds all that decides the answers, such as digests of the model and the table."""
        self.folder, self.run = folder, json.loads(json_bytes(run))
        self.answers: dict[QuestionId, Result] = {}
        self.refused: list[Result] = []
        if not (folder / RUN).exists():
            for name in (ANSWERS, BAD_ROWS, SUBMISSION):
                if (folder / name).exists():
                    raise ValueError(
                        f"{folder} holds {name} from something else, which would be lost; choose another folder"
                    )
            return
        self.answers = {result["question_id"]: result for result in _whole_lines(folder / ANSWERS)}
        earlier = read_json(folder / RUN)
        if self.answers and (other := [name for name, value in self.run.items() if earlier.get(name) != value]):
            raise ValueError(
                f"{folder} holds answers from another {' and another '.join(other)}, which must not be mixed in; "
                "choose another folder, or delete this one"
            )

    def record(self, results: Iterable[Result]) -> None:
        # Written anew, since the last line may be cut short. An earlier end's files would pass for this run's.
        files = {RUN: json_bytes(self.run), ANSWERS: json_lines(self.answers.values())}
        write_files(self.folder, files, remove=(BAD_ROWS, SUBMISSION))
        with (self.folder / ANSWERS).open("ab") as stream:
            for result in results:
                if "error" in result:  # Not kept: the next run tries it again, when its page may be there.
                    self.refused.append(result)
                else:
                    self.answers[result["question_id"]] = result
                    stream.write(json_lines([result]))
                    stream.flush()

    def finish(self, questions: Questions) -> list[str]:
        """Write the files in the table's order, and return the report."""
        ids = list(dict.fromkeys(questions.ids))
        answers = [self.answers[id_] for id_ in ids if id_ in self.answers]
        refused = sorted(questions.refused + self.refused, key=lambda result: result["line"])
        submission = [{"questionId": id_, "answer": self.answers.get(id_, {}).get("prediction", "")} for id_ in ids]
        files = {ANSWERS: json_lines(answers), BAD_ROWS: json_lines(refused), SUBMISSION: json_lines([submission])}
        write_files(self.folder, files)
        if not answers:
            raise ValueError(f"no row could be answered; line {refused[0]['line']}: {refused[0]['error']}")
        report = [f"answered {counted(len(answers), 'question')}: {self.folder / ANSWERS}"]
        if refused:
            report.append(f"{counted(len(refused), 'bad row')}, counted as wrong: {self.folder / BAD_ROWS}")
            report += [f"  line {result['line']}: {result['error']}" for result in refused[:3]]
        scores = [answer["anls"] for answer in answers if "anls" in answer]
        if not scores:
            return [*report, "no score, since the table has no answers; --column answers=NAME names their column"]
        if len(scores) < len(answers):
            report.append(
                f"{counted(len(answers) - len(scores), 'question')} without a right answer, left out of the score"
            )
        count = len(scores) + len(refused)
        return [*report, f"ANLS {sum(scores) / count:.4f} over {counted(count, 'question')}"]


def json_lines(values: Iterable[object]) -> bytes:
    return b"".join(json_bytes(value, one_line=True) for value in values)


def _whole_lines(path: Path) -> Iterator[Result]:
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):
            yield json.loads(line)
