"""A task that a toy learns in a second, and only by looking at the page."""

from PIL import Image

WHITE, RED = Image.new("RGB", (32, 32), "white"), Image.new("RGB", (32, 32), (200, 0, 0))
ROWS = [{"image": WHITE, "question": "Who?", "answer": "Me"}, {"image": RED, "question": "Who?", "answer": "You"}]
ANSWERS = [row["answer"] for row in ROWS]
DECODER = ["q_proj", "v_proj", "up_proj", "down_proj"]
LEARN = {"max_steps": 40, "learning_rate": 3e-3, "lr_scheduler_type": "constant"}


def answers(processor, model):
    return [processor.answer(model, row["image"], row["question"], max_new_tokens=5)[0].text for row in ROWS]
