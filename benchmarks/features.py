"""Every other interface, at its usual size and at ten times that, beside a stock way to do the job where one exists."""

import io
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from transformers import StopStringCriteria

from .harness import QUESTION, Bench, draw_page, race, table
from .sources import stock_pdf

Case = tuple[Callable[[], Any], ...]  # ours, and perhaps the stock way


def cases(bench: Bench, n: int) -> dict[str, Case]:
    ours, peer, page = bench.ours, bench.peer, draw_page(1700, 2200, colour=True)
    pages, pt = [page.copy() for _ in range(n)], {"return_tensors": "pt"}
    array = np.array(page)

    def calls(images: list[Any], **options: Any) -> Case:
        return tuple(partial(p, images=images, text=[QUESTION] * n, **options) for p in (ours, peer))

    turns = [{"role": role, "content": "What is the total?"} for role in ("user", "assistant") * 4 * n]
    chat = [
        {"role": "user", "content": [{"type": "image", "image": page}, {"type": "text", "text": "Who?"}]},
        *turns[1:],
    ]
    rows = [{"image": image, "question": "Who?", "answers": ["Me"]} for image in pages]

    words, tags, names = (
        ["Total", "due:", "1,280.50", "EUR"] * 125 * n,
        ["O", "O", "B-X", "I-X"] * 125 * n,
        ["O", "B-X", "I-X"],
    )
    tag = partial(ours.encode_words, words, tags, label2id=names, max_length=512, stride=64, **pt)
    tagged = tag()

    def stock_tagging() -> None:
        windows = {
            "max_length": 512,
            "stride": 64,
            "truncation": True,
            "return_overflowing_tokens": True,
            "padding": True,
        }
        pieces = peer.tokenizer(
            [f" {word}" for word in words], is_split_into_words=True, return_offsets_mapping=True, **windows, **pt
        )
        torch.tensor(
            [[-100 if word is None else names.index(tags[word]) for word in row.word_ids] for row in pieces.encodings]
        )

    regions = [{"box": (k, k, 2 * k, 3 * k), "label": "total"} for k in range(20 * n)]
    answer = ours.encode_regions(regions, page.size)
    prompt = ours(page, ["Who?"] * 4, size=8, **pt)
    new = torch.tensor(ours.tokenizer("the total is due " * 100 * n).input_ids[: 100 * n])
    sequences = torch.cat([prompt.input_ids, new.expand(4, -1)], 1)

    def steps(make: Callable[[], Any]) -> None:
        criteria = make()
        for length in range(prompt.input_ids.shape[1] + 1, sequences.shape[1] + 1):
            criteria(sequences[:, :length], None)

    structure = {"items": [{"name": "Tea", "price": "3.00"}] * 50 * n}
    pdf = io.BytesIO()
    page.save(pdf, "PDF", save_all=True, append_images=pages[1:], resolution=200)

    return {
        "Call, 1 colour page": calls(pages, **pt),
        "Call, lists out": calls(pages),
        "Call, 1 HWC array": calls([array.copy() for _ in pages], **pt),
        "Call, 1 CHW tensor": calls([torch.tensor(array).permute(2, 0, 1).contiguous() for _ in pages], **pt),
        "Call, 1 page, bfloat16": calls(pages, dtype="bfloat16", **pt)[:1],
        "Call, 1 page, uint8": calls(pages, dtype="uint8", **pt)[:1],
        "Call, 1 page, channels last": calls(pages, data_format="channels_last", **pt)[:1],
        "`finish` on the CPU, 1 page": (
            partial(ours.image_processor.finish, ours(pages, dtype="uint8", **pt).pixel_values),
        ),
        "PDF, 1 page": (partial(ours, pdf, "Who?", **pt), partial(stock_pdf, peer, pdf.getvalue())),
        "Chat template, 4 turns": (partial(ours.apply_chat_template, chat, tokenize=True, return_dict=True, **pt),),
        "Chat template as text, 4 turns": (
            partial(ours.apply_chat_template, chat),
            partial(peer.apply_chat_template, chat, chat_template=ours.chat_template),
        ),
        "Collator, 1 row": (partial(ours.collator(), rows), calls(pages, suffix=["Me"] * n, **pt)[1]),
        "`encode_words`, 500 words": (tag, stock_tagging),
        "`decode_entities`, 500 words": (partial(ours.decode_entities, tagged.labels, tagged, names),),
        "`encode_regions`, 20 boxes": (partial(ours.encode_regions, regions, page.size),),
        "`decode_regions`, 20 boxes": (partial(ours.decode_regions, answer, page.size),),
        "Stop words, set-up, 1 stop": (partial(ours.stopping_criteria, [f"END{k}" for k in range(n)], prompt),),
        "Stop words, 100 steps of 4 rows": (
            partial(steps, partial(ours.stopping_criteria, "END", prompt)),
            partial(steps, partial(StopStringCriteria, peer.tokenizer, "END")),
        ),
        "`decode_answers`, 4 rows of 100 tokens": (
            partial(ours.decode_answers, sequences, prompt, "END"),
            partial(peer.batch_decode, sequences, skip_special_tokens=True),
        ),
        "`expand_image_tokens`, 1 row": (partial(ours.expand_image_tokens, [[ours.image_token_id, *range(30)]] * n),),
        "`json2token`, 100 fields": (partial(ours.json2token, structure),),
        "`token2json`, 100 fields": (partial(ours.token2json, ours.json2token(structure)),),
        "`split_fields`, 100 fields": (
            partial(ours.split_fields, "Total: 9 Date: May " * 50 * n, ["Total:", "Date:"]),
        ),
    }


def features(bench: Bench) -> str:
    small, large = cases(bench, 1), cases(bench, 10)
    rows: list[list[Any]] = []
    for name in small:
        (ours, *stock), (ours_large, *stock_large) = race(*small[name], rounds=5), race(*large[name], rounds=3)
        rows.append([name, ours, ours_large, *([*stock, *stock_large] if stock else ("", ""))])
    rows.append(["`verify()`", *race(bench.ours.verify, rounds=3), "", "", ""])
    release, files = str(bench.release), list(map(str, bench.files))
    for command in (["--help"], ["encode", files[0]], ["verify", release], ["diff", release, release]):
        run = partial(subprocess.run, [sys.executable, "-m", "divedoc", *command], check=True, capture_output=True)
        rows.append([f"`divedoc {command[0]}`", *race(run, rounds=1), "", "", ""])
    return table(["Work", "divedoc, ms", "At 10x", "Stock, ms", "At 10x"], rows)
