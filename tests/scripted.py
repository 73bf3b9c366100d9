"""Pages, and a model that says what a test tells it to, for the commands that answer."""

import json
from types import SimpleNamespace

import torch
from helpers import draw_page, noise
from PIL import Image

PAGES = [draw_page(0), draw_page(40).rotate(180), Image.fromarray(noise(50, 70))]
SHORT = "--max-new-tokens", 4


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def scripted_generate(processor, replies):
    """`replies` has, for each prompt, a reply or a list with one for each time that it is asked.

    A reply is text, or a tuple of (text, probability of each of its tokens).
    """
    end, size = processor.tokenizer.eos_token_id, len(processor.tokenizer)

    def tokens(prompt):
        reply = replies[processor.decode(prompt).partition("<bos>")[2].removesuffix("\n")]
        reply = reply.pop(0) if isinstance(reply, list) else reply
        pieces = [(reply, 0.9)] if isinstance(reply, str) else reply
        encode = processor.tokenizer.encode
        pairs = [(id_, chance) for text, chance in pieces for id_ in encode(text, add_special_tokens=False)]
        return [*pairs, (end, pieces[-1][1])]

    def generate(_model, input_ids, max_new_tokens, **_):
        rows = [tokens(prompt)[:max_new_tokens] for prompt in input_ids]
        steps = max(map(len, rows))
        table = torch.tensor([row + [(end, 0.5)] * (steps - len(row)) for row in rows], dtype=torch.float64)
        ids, chances = table[..., :1].long(), table[..., 1:]
        logits = ((1 - chances) / (size - 1)).repeat(1, 1, size).scatter(2, ids, chances).log()
        return SimpleNamespace(sequences=torch.cat([input_ids, ids[..., 0]], 1), logits=logits.unbind(1))

    return generate
