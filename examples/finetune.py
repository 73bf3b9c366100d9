"""Fine-tune the stub model with `Trainer` on drawn pages, reload it, and question pages that it has never seen.

A page has a stamp, whose colour and place can be told only from the pixels. The model learns to answer a question
about each, and to give both as one structure. OUT gets the model with its processor, and OUT/samples a table for
`divedoc evaluate`, a PDF for `divedoc ask` and an inbox for `divedoc extract`.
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

COLOURS = {"red": (210, 0, 40), "green": (0, 160, 60), "blue": (20, 60, 220), "orange": (255, 180, 0)}
PLACES = {"top": 5, "bottom": 85}
QUESTIONS = {"colour": "Stamp colour?", "place": "Where is the stamp?"}

Stamp = dict[str, str]
NO_STAMP = {"colour": "", "place": ""}

# Each document's pages
REPORT = [NO_STAMP] * 12 + [{"colour": "orange", "place": "top"}] + [NO_STAMP] * 7
INBOX = {
    "invoice.pdf": [NO_STAMP, NO_STAMP, {"colour": "red", "place": "bottom"}],
    "letter.png": [{"colour": "blue", "place": "top"}],
    "may/order.pdf": [{"colour": "green", "place": "top"}, NO_STAMP],
    "may/receipt.jpg": [{"colour": "orange", "place": "bottom"}],
}


def draw_page(stamp: Stamp, chance: random.Random) -> Image.Image:
    page = Image.new("RGB", (128, 160), "white")  # 4:5, so a PDF of it renders to whole pixels of the small canvas
    draw = ImageDraw.Draw(page)
    for y in range(chance.randint(5, 13), 155, 9):
        draw.line((10, y, chance.randint(40, 110), y), "grey", 2)
    if stamp != NO_STAMP:
        x, y = chance.randint(5, 55), PLACES[stamp["place"]] + chance.randint(0, 10)
        draw.ellipse((x, y, x + 60, y + 60), COLOURS[stamp["colour"]])
    return page


def draw_row(seed: int, *, stamped: bool = True, as_structure: bool = False) -> dict[str, Any]:
    chance = random.Random(seed)
    stamp = {"colour": chance.choice(list(COLOURS)), "place": chance.choice(list(PLACES))}
    drawn = stamp if stamped else NO_STAMP
    page = draw_page(drawn, chance)
    if as_structure:  # A row whose answer is a dict needs no question.
        return {"image": page, "answer": drawn}
    # Without a stamp the answer cannot be told, which teaches the model to be unsure of such a page.
    field = chance.choice(list(QUESTIONS))
    return {"image": page, "question": QUESTIONS[field], "answer": stamp[field]}


def write_document(path: Path, stamps: list[Stamp]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    chance = random.Random(path.name)
    first, *others = (draw_page(stamp, chance) for stamp in stamps)
    first.save(path, save_all=bool(others), append_images=others, quality=95)


def write_samples(folder: Path, rows: list[dict[str, Any]]) -> None:
    write_document(folder / "report.pdf", REPORT)
    for name, stamps in INBOX.items():
        write_document(folder / "inbox" / name, stamps)
    with (folder / "rows.jsonl").open("w", encoding="utf-8") as table:
        for index, row in enumerate(rows):
            row["image"].save(folder / f"{index}.png")
            print(json.dumps(row | {"image": f"{index}.png"}), file=table)


def main(
    out: Annotated[Path, typer.Argument(help="Where to save the model and its processor.")],
    steps: int = 600,
    least: Annotated[float, typer.Option(help="Fail below this share of right answers.")] = 0.95,
) -> None:
    processor = embedded_processor(size=32, image_seq_length=16)
    # The structure's tags become one token each, which makes its rows short.
    processor.tokenizer.add_tokens([tag for field in QUESTIONS for tag in (f"<s_{field}>", f"</s_{field}>")])
    model = StubForConditionalGeneration.from_processor(processor, seed=0)
    # Only the decoder is trained. At this learning rate, an encoder that trains soon gives all pages the same features.
    model.vision_tower.requires_grad_(False)
    model.multi_modal_projector.requires_grad_(False)
    arguments = TrainingArguments(
        str(out),
        max_steps=steps,
        per_device_train_batch_size=16,
        learning_rate=2e-3,
        adam_beta2=0.95,
        warmup_steps=steps // 20,
        logging_steps=100,
        save_strategy="no",
        report_to=[],
        use_cpu=True,
        disable_tqdm=not sys.stderr.isatty(),
        remove_unused_columns=False,  # The collator needs the raw rows.
    )
    trainer = Trainer(
        model,
        arguments,
        data_collator=processor.collator(),
        train_dataset=[draw_row(seed, stamped=seed % 5 > 0, as_structure=seed % 3 == 0) for seed in range(2000)],
        processing_class=processor,
    )
    trainer.train()
    trainer.save_model()

    processor = AutoProcessor.from_pretrained(out, trust_remote_code=True)
    model = AutoModelForImageTextToText.from_pretrained(out, trust_remote_code=True)
    held_out = [draw_row(seed) for seed in range(2000, 2100)]
    write_samples(out / "samples", held_out)
    documents, questions = [[row["image"]] for row in held_out], [row["question"] for row in held_out]
    answers = processor.answer(model, documents, questions, max_new_tokens=10)
    right = sum(answer.text == row["answer"] for answer, row in zip(answers, held_out, strict=True))
    print(f"{right} of {len(held_out)} held-out pages answered rightly")
    if right < least * len(held_out):
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
