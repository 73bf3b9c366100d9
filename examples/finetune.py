"""Fine-tune the stub model with `Trainer` on drawn pages, reload it, and question pages that it has never seen.

Each page has a stamp. Its colour and its place can be told only from the pixels.
"""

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


def draw_row(seed: int) -> dict[str, Any]:
    chance = random.Random(seed)
    page = Image.new("RGB", (120, 160), "white")
    draw = ImageDraw.Draw(page)
    for y in range(10, 155, 9):
        draw.line((10, y, chance.randint(40, 110), y), "grey", 2)
    colour, place = chance.choice(list(COLOURS)), chance.choice(list(PLACES))
    x, y = chance.randint(5, 70), PLACES[place] + chance.randint(0, 10)
    draw.ellipse((x, y, x + 42, y + 42), COLOURS[colour])
    question, answer = chance.choice([("Stamp colour?", colour), ("Where is the stamp?", place)])
    return {"image": page, "question": question, "answer": answer}


def main(
    out: Annotated[Path, typer.Argument(help="Where to save the model and its processor.")],
    steps: int = 1200,
    least: Annotated[float, typer.Option(help="Fail below this share of right answers.")] = 0.95,
) -> None:
    processor = embedded_processor(size=64, image_seq_length=16)
    arguments = TrainingArguments(
        str(out),
        max_steps=steps,
        per_device_train_batch_size=16,
        learning_rate=2e-3,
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
        train_dataset=[draw_row(seed) for seed in range(2000)],
        processing_class=processor,
    )
    trainer.train()
    trainer.save_model()

    processor = AutoProcessor.from_pretrained(out, trust_remote_code=True)
    model = AutoModelForImageTextToText.from_pretrained(out, trust_remote_code=True)
    processor.check_model(model)
    held_out = [draw_row(seed) for seed in range(2000, 2100)]
    inputs = processor.collator(mode="predict")(held_out)
    answers = processor.decode_answers(model.generate(**inputs, max_new_tokens=10), inputs)
    right = sum(answer == row["answer"] for answer, row in zip(answers, held_out, strict=True))
    print(f"{right} of {len(held_out)} held-out pages answered rightly")
    if right < least * len(held_out):
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
