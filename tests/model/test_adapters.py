"""`--model` with a LoRA adapter's folder."""

import json
import shutil
import sys

import peft
import pytest
import torch
from helpers import command, tiny
from safetensors.torch import load_file, save_file
from toy_task import DECODER, LEARN, RED, ROWS
from transformers import Trainer

from divedoc.tools.jobs.checkpoints import Checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


def name_base(adapter, name):
    path = adapter / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"base_model_name_or_path": name and str(name)}))


@pytest.fixture
def adapter(small, base, base_folder, tmp_path):
    """It has no processor, and its base has one."""
    small.save_pretrained(shutil.copytree(base_folder, tmp_path / "base"))
    config = peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    peft.get_peft_model(base, config).save_pretrained(tmp_path / "adapter")
    name_base(tmp_path / "adapter", tmp_path / "base")
    return tmp_path / "adapter"


@pytest.mark.parametrize(
    "embeddings",
    [{"trainable_token_indices": [1513, 1514]}, {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}],
    ids=["their rows", "the whole table"],
)
def test_ask_with_an_adapter_that_has_learned_added_tokens(base, arguments, embeddings, tmp_path, capsys):
    processor, tags = tiny(size=32), ["<white>", "<red>"]
    processor.tokenizer.add_tokens(tags)
    base.resize_token_embeddings(len(processor.tokenizer), mean_resizing=False)
    base.get_input_embeddings().weight.data[-2:].normal_(std=0.3)
    rows = [row | {"answer": tag} for row, tag in zip(ROWS, tags, strict=True)]
    model = peft.get_peft_model(base, peft.LoraConfig(target_modules=DECODER, lora_alpha=16, **embeddings))
    options = arguments(**LEARN | {"max_steps": 80, "learning_rate": 1e-2})
    trainer = Trainer(model, options, processor.collator(), rows, processing_class=processor)
    trainer.train()
    trainer.save_model(tmp_path / "adapter")
    for row in rows:
        row["image"].save(tmp_path / "a.png")
        capsys.readouterr()
        assert command("ask", tmp_path / "a.png", "-q", "Who?", "--model", tmp_path / "adapter", "--json") == 0
        assert json.loads(capsys.readouterr().out)[0]["answer"] == row["answer"]
    tiny(size=32).save_pretrained(tmp_path / "adapter")
    with pytest.raises(ValueError, match="has learned tokens that the processor lacks"):
        Checkpoint(str(tmp_path / "adapter"))


def test_the_digest_covers_the_adapter_and_its_base(small, base, adapter):
    checkpoint, inputs = Checkpoint(str(adapter)), small(RED, "Who?", return_tensors="pt")
    torch.testing.assert_close(checkpoint.load("cpu")(**inputs).logits, base(**inputs).logits)
    digests = {checkpoint.digest(), Checkpoint(str(adapter.with_name("base"))).digest()}
    for path in adapter / "adapter_model.safetensors", adapter.with_name("base") / "model.safetensors":
        save_file({name: weight + 1 for name, weight in load_file(path).items()}, path)
        digests.add(Checkpoint(str(adapter)).digest())
    assert len(digests) == 4


def test_adapters_that_cannot_be_used(adapter, monkeypatch):
    weights = adapter / "adapter_model.safetensors"
    save_file(dict(list(load_file(weights).items())[1:]), weights)
    with pytest.raises(ValueError, match="does not fit its base model"):
        Checkpoint(str(adapter)).load("cpu")
    grown = tiny(size=32)
    grown.tokenizer.add_tokens(["<untrained>"])
    grown.save_pretrained(adapter)
    with pytest.raises(ValueError, match="the processor's has 1514 tokens"):
        Checkpoint(str(adapter))
    for name in None, adapter / "gone", adapter:
        name_base(adapter, name)
        with pytest.raises((ValueError, OSError), match="set base_model_name_or_path"):
            Checkpoint(str(adapter))
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(ValueError, match="pip install peft"):
        Checkpoint(str(adapter))
