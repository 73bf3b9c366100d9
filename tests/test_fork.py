"""Every public method in a forked child, after its parent has made the same call on several threads."""

import sys

import pytest
from helpers import ROOT, run_python

PROGRAM = """
    import faulthandler, io, os, sys, tempfile, numpy as np, torch
    from PIL import Image
    import divedoc
    from divedoc.regions.codec import MaskCodec

    torch.set_num_threads(2)
    torch.ones(2000, 2000).exp().sum()  # starts torch's threads, which a child does not inherit
    p, pt = divedoc.embedded_processor(size=600, image_seq_length=40_000), {"return_tensors": "pt"}
    page, pdf = Image.new("RGB", (700, 900), "red"), io.BytesIO()
    page.save(pdf, "PDF")
    document, half = p.load_pages(pdf), torch.rand(3, 900, 700).bfloat16()
    whole = half.float()
    compact, inputs = p(page, dtype="uint8", **pt).pixel_values, p(page, "q", **pt)
    tagged = p.encode_words(["a"], [0], images=page, **pt)
    logits = torch.rand(*tagged.labels.shape, 3).bfloat16()
    kind = p.ContentKind("maps", ("<m>", "</m>"), "<unk>", 2, lambda path: np.zeros((400, 400)))
    row = {"image": page, "question": "<m>a</m><m>b</m>", "answer": "a"}
    chat = [{"role": "user", "content": [{"image": page}, {"text": "q"}]}]
    small = divedoc.embedded_processor(size=256, image_seq_length=256)
    model = divedoc.StubForConditionalGeneration.from_processor(small)
    calls = {
        "__call__": lambda: [p(source, **pt) for source in (page, half, whole, compact)],
        "no padding": lambda: p([page, page], do_pad=False, data_format="channels_last", dtype="bfloat16", **pt),
        "finish": lambda: [p.image_processor.finish(pixels, "float16") for pixels in (compact, compact.numpy())],
        "load_pages": lambda: (document[0], p.load_pages(pdf)[0]),
        "apply_chat_template": lambda: p.apply_chat_template(chat, tokenize=True, return_dict=True, **pt),
        "collator": lambda: p.collator(".", max_pages=2, return_positions=True, content=[kind])([row, row]),
        "expand_image_tokens": lambda: p.expand_image_tokens(inputs.input_ids[:, -5:]),
        "stopping_criteria": lambda: p.stopping_criteria("x", inputs)(inputs.input_ids, None),
        "decode_answers": lambda: p.decode_answers(inputs.input_ids, inputs),
        "decode": lambda: p.decode(inputs.input_ids[0]),
        "batch_decode": lambda: p.batch_decode(inputs.input_ids),
        "post_process_image_text_to_text": lambda: p.post_process_image_text_to_text(inputs.input_ids),
        "encode_words": lambda: p.encode_words(["a"], images=page, **pt),
        "decode_entities": lambda: p.decode_entities(logits, tagged, ["O", "B-X", "I-X"]),
        "segmentation_tags": lambda: p.segmentation_tags("a b"),
        "json2token": lambda: p.json2token({"total": "9"}),
        "token2json": lambda: p.token2json("<s_total>9</s_total>"),
        "split_fields": lambda: p.split_fields("a b", "a"),
        "encode_regions": lambda: p.encode_regions([{"box": (1, 2, 30, 40)}], page.size),
        "decode_regions": lambda: p.decode_regions("<loc0001>" * 4, page.size),
        "answer": lambda: small.answer(model, [page, document], "q", max_new_tokens=2),
        "decode_masks": lambda: p.decode_masks(p.encode_regions([{"mask": page}], page.size, codec), page.size, codec),
        "draw_regions": lambda: p.draw_regions(page, [{"box": (1, 2, 30, 40), "label": "a"}]),
        "check_model": lambda: p.check_model(config),
        "verify": small.verify,
        "files": small.files,
        "to_dict": p.to_dict,
        "save_pretrained": lambda: small.save_pretrained(sys.argv[1]),
        "from_pretrained": lambda: p.from_pretrained(sys.argv[1]),
    }
    config = divedoc.StubForConditionalGeneration.from_processor(p).config
    weights, codec = MaskCodec().state_dict(), os.path.join(sys.argv[1], "codec.npz")
    np.savez(codec, **weights, **{"_vq_vae._embedding": np.eye(128, 512)})
    public = {name for name in vars(type(p)) if name[0].islower() and callable(getattr(p, name))}
    assert public <= calls.keys(), public - calls.keys()
    for call in calls.values():
        call()
    if os.fork() == 0:
        faulthandler.dump_traceback_later(60, exit=True)
        for call in calls.values():
            call()
        os._exit(0)
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_nothing_hangs_after_a_fork(tmp_path):
    run_python(PROGRAM, tmp_path, cwd=ROOT)
    assert (tmp_path / "processor_config.json").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_fork_waits_for_a_thread_that_has_raised_pillow_s_limit():
    code = """
        import io, os, signal, threading, time
        from PIL import Image
        from divedoc.pages.raster.image_file import open_image

        header, limit, raised = b"P5 16320 12240 255 ", Image.MAX_IMAGE_PIXELS, threading.Event()

        class Slow(io.BytesIO):
            def read(self, size):
                if Image.MAX_IMAGE_PIXELS != limit and not raised.is_set():
                    raised.set()
                    time.sleep(0.3)
                return super().read(size)

        threading.Thread(target=open_image, args=[Slow(header)]).start()
        assert raised.wait(30)
        if not (child := os.fork()):
            signal.alarm(10)
            print(open_image(io.BytesIO(header)).size, Image.MAX_IMAGE_PIXELS == limit, flush=True)
            os._exit(0)
        os.waitpid(child, 0)
    """
    assert run_python(code).stdout == "(16320, 12240) True\n"
