"""Fine-tune the stub model with `Trainer` on drawn pages, reload it, and question pages that it has never seen.

A page has a stamp, whose colour and place can be told only from the pixels. OUT gets the model with its processor,
and OUT/samples a table for `divedoc evaluate` and a PDF for `divedoc ask`.
"""

import json
import random
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from PIL import Image, ImageDraw
from transformers import AutoModelForImageTextToText, AutoProcessor, Trainer, TrainingArguments

from divedoc import StubForConditionalGeneration, embedded_processor

COLOURS = {"red": (200, 30, 30), "green": (30, 150, 60), "blue": (30, 60, 200), "orange": (245, 160, 20)}
PLACES = {"top": 10, "bottom": 100}
STAMPED_PAGE = 12  # of the 20 in the PDF


def draw_row(seed: int, *, stamped: bool = True) -> dict[str, Any]:
    """Without a stamp the answer cannot be told, which teaches the model to be unsure of such a page."""
    chance = random.Random(seed)
    page = Image.new("RGB", (120, 160), "white")
    draw = ImageDraw.Draw(page)
    for y in range(10, 155, 9):
        draw.line((10, y, chance.randint(40, 110), y), "grey", 2)
    colour, place = chance.choice(list(COLOURS)), chance.choice(list(PLACES))
    x, y = chance.randint(5, 70), PLACES[place] + chance.randint(0, 10)
    if stamped:
        draw.ellipse((x, y, x + 42, y + 42), COLOURS[colour])
    question, answer = chance.choice([("Stamp colour?", colour), ("Where is the stamp?", place)])
    return {"image": page, "question": question, "answer": answer}


def write_samples(folder: Path, rows: list[dict[str, Any]]) -> None:
    folder.mkdir(exist_ok=True)
    with (folder / "rows.jsonl").open("w", encoding="utf-8") as table:
        for index, row in enumerate(rows):
            row["image"].save(folder / f"{index}.png")
            print(json.dumps(row | {"image": f"{index}.png"}), file=table)
    first, *others = (draw_row(3000 + number, stamped=number == STAMPED_PAGE)["image"] for number in range(20))
    first.save(folder / "report.pdf", save_all=True, append_images=others, quality=95)


def main(
    out: Annotated[Path, typer.Argument(help="Where to save the model and its processor.")],
    steps: int = 2000,
    least: Annotated[float, typer.Option(help="Fail below this share of right answers.")] = 0.95,
) -> None:
    processor = embedded_processor(size=64, image_seq_length=16)
    arguments = TrainingArguments(
        str(out),
        max_steps=steps,
        per_device_train_batch_size=16,
        learning_rate=1e-3,
        warmup_steps=steps // 20,
        logging_steps=100,
        save_strategy="no",
        report_to=[],
        use_cpu=True,
        disable_tqdm=not sys.stderr.isatty(),
        remove_unused_columns=False,  # The collator needs the raw rows.
    )
    trainer = Trainer(
        StubForConditionalGeneration.from_processor(processor, seed=0),
        arguments,
        data_collator=processor.collator(),
        train_dataset=[draw_row(seed, stamped=seed % 8 > 0) for seed in range(2000)],
        processing_class=processor,
    )
    trainer.train()
    trainer.save_model()

    processor = AutoProcessor.from_pretrained(out, trust_remote_code=True)
    model = AutoModelForImageTextToText.from_pretrained(out, trust_remote_code=True)
    held_out = [draw_row(seed) for seed in range(2000, 2100)]
    write_samples(out / "samples", held_out)
    answers = [processor.answer(model, row["image"], row["question"], max_new_tokens=10)[0] for row in held_out]
    right = sum(answer.text == row["answer"] for answer, row in zip(answers, held_out, strict=True))
    print(f"{right} of {len(held_out)} held-out pages answered rightly")
    if right < least * len(held_out):
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
