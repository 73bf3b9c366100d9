import pytest
import torch
from helpers import tiny
from toy_task import ANSWERS, ROWS
from transformers import Seq2SeqTrainingArguments

from divedoc import DIVEdocForConditionalGeneration, StubForConditionalGeneration


@pytest.fixture
def arguments(tmp_path):
    fixed = {"use_cpu": True, "report_to": [], "remove_unused_columns": False, "save_strategy": "no"}
    return lambda **given: Seq2SeqTrainingArguments(str(tmp_path / "run"), disable_tqdm=True, **fixed | given)


@pytest.fixture(scope="session")
def small():
    return tiny(size=32)


@pytest.fixture(scope="session")
def base_folder(small, tmp_path_factory):
    """A model that can spell the toy task's answers, but mostly gives each page the other's."""
    model = StubForConditionalGeneration.from_processor(small, hidden_size=32)
    model.get_input_embeddings().weight.data *= 8
    model.multi_modal_projector.linear.weight.data *= 50
    freeze_encoder(model)
    swapped = [row | {"answer": answer} for row, answer in zip(ROWS, ANSWERS[::-1], strict=True)]
    rows = ROWS + 2 * swapped
    batch, optimiser = small.collator()(rows), torch.optim.AdamW(model.parameters(), 5e-3)
    for _ in range(50):
        model(**batch).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    folder = tmp_path_factory.mktemp("base")
    model.save_pretrained(folder)
    return folder


@pytest.fixture
def base(base_folder):
    torch.manual_seed(0)
    return freeze_encoder(DIVEdocForConditionalGeneration.from_pretrained(base_folder))


def freeze_encoder(model):
    """At these learning rates, it would soon give all pages the same features."""
    model.vision_tower.requires_grad_(False)
    model.multi_modal_projector.requires_grad_(False)
    return model
