"""Use every public method of a release, as someone without the pip package: `python use_release.py RELEASE PAGE`."""

import importlib.util
import pickle
import sys
import tempfile
from pathlib import Path

import numpy
import torch
from transformers import AutoImageProcessor, AutoProcessor, AutoTokenizer
from transformers.dynamic_module_utils import get_class_from_dynamic_module

release, path = sys.argv[1:]
assert not any(
    map(importlib.util.find_spec, ["divedoc", "numba", "pypdfium2", "kornia_rs", "rapidfuzz", "torchvision"])
)
p = AutoProcessor.from_pretrained(release, trust_remote_code=True)
p.verify()

(page,) = p.load_pages(path)
inputs = p(page, "Total?", suffix="$794.00", return_tensors="pt")
image_processor = AutoImageProcessor.from_pretrained(release, trust_remote_code=True)
assert torch.equal(image_processor.finish(image_processor(path, dtype="uint8").pixel_values), inputs.pixel_values)
assert AutoTokenizer.from_pretrained(release).decode(inputs.input_ids[0, -8:]) == "$794.00<eos>"
assert p.batch_decode(inputs.input_ids, skip_special_tokens=True) == ["Total?\n$794.00"]

chat = [{"role": "user", "content": [{"type": "image", "path": Path(path)}, {"type": "text", "text": "Total?"}]}]
prompt = p.apply_chat_template(chat, tokenize=True, return_dict=True, return_tensors="pt")
collate = pickle.loads(pickle.dumps(p.collator()))
assert torch.equal(collate([{"image": path, "question": "Total?", "answers": ["$794.00"]}]).labels, inputs.labels)
assert p.expand_image_tokens(inputs.input_ids[0, 4095:])[0].tolist() == inputs.input_ids[0].tolist()
assert p.stopping_criteria(".", prompt)(inputs.input_ids, None).all()
assert p.decode_answers(inputs.input_ids, prompt, ".") == ["$794"]
assert p.split_fields("Total: 794", ["Total:"]) == [("Total:", " 794")]

characters, tags = p.segmentation_tags("合计 元")
tagged = p.encode_words(characters, tags, label2id=tags, separator="")
assert [entity.text for entity in p.decode_entities(tagged.labels, tagged, tags)[0]] == ["合计", "元"]
region = p.Region((0, 0, *page.size), "page")
assert p.decode_regions(p.encode_regions([region], page.size), page.size) == [region]
assert p.draw_regions(page, [region], p.decode_masks([region], page.size)).tobytes() != page.tobytes()
with tempfile.TemporaryDirectory() as folder:
    codec_module = sys.modules[type(p).__module__.replace("processing_", "regions_codec_")]
    weights, codec = codec_module.MaskCodec().state_dict(), Path(folder, "codec.npz")
    numpy.savez(codec, **weights, **{"_vq_vae._embedding": numpy.eye(128, 512)})
    text = p.encode_regions([{"mask": [(9, 9), (90, 9), (9, 90)]}], page.size, codec)
    assert text.count("<seg") == 16 and p.decode_masks(text, page.size, codec).shape == (1, page.height, page.width)
assert p.decode(inputs.labels[0]) == "$794.00<eos>"
windows = p.collator(max_length=5, label2id=["O"]).windows({"words": [list("abc")], "tags": [[0] * 3]})
assert windows["words"] == [["a", "b"], ["c"]]
p.verify(cases=Path(__file__).with_name("cases-format-1.json"))

stub = get_class_from_dynamic_module("modeling_stub.StubForConditionalGeneration", release).from_processor(p)
p.check_model(stub)
assert [answer.page_index for answer in p.answer(stub, page, ["Total?"], max_new_tokens=1)] == [0]
assert stub.generate(**prompt, min_new_tokens=2, max_new_tokens=2).shape == (1, prompt.input_ids.shape[1] + 2)
with tempfile.TemporaryDirectory() as folder:
    p.save_pretrained(folder)
    assert AutoProcessor.from_pretrained(folder, trust_remote_code=True).files() == p.files()
print("every method works")
