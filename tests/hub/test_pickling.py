"""The processor in other processes, whether it came from pip or as remote code."""

import copy
import pickle

import numpy as np
import pytest
from helpers import ROOT, assert_same, draw_page, noise, run_python
from torch.utils.data import DataLoader
from transformers import AutoProcessor, BatchFeature

from divedoc import DIVEdocProcessor

ROWS = [{"image": draw_page(n), "question": f"q{n}", "answer": "a" * n} for n in range(4)]


@pytest.fixture(params=[DIVEdocProcessor, AutoProcessor], ids=["pip", "remote"])
def load(request):
    return lambda: request.param.from_pretrained(ROOT, trust_remote_code=True, size=600, image_seq_length=4)


@pytest.mark.parametrize("start", ["fork", "forkserver", "spawn"])
def test_data_loader_workers(load, start):
    collate = load().collator()
    expected = [collate(ROWS[:2]), collate(ROWS[2:])]
    loader = DataLoader(
        ROWS, batch_size=2, collate_fn=collate, num_workers=1, multiprocessing_context=start, timeout=120
    )
    for batch, wanted in zip(loader, expected, strict=True):
        assert_same(batch, wanted)


def test_datasets_map_has_a_stable_fingerprint(load):
    datasets = pytest.importorskip("datasets")
    dataset, processor = datasets.Dataset.from_list(ROWS), load()

    def mapped(processor):
        return dataset.map(lambda row: processor(row["image"], row["question"], size=16), num_proc=2)

    first = mapped(processor)
    expected = processor(ROWS[3]["image"], "q3", size=16)
    assert first[3]["input_ids"] == expected.input_ids and np.array_equal(
        first[3]["pixel_values"], expected.pixel_values
    )
    assert first._fingerprint == mapped(processor)._fingerprint == mapped(load())._fingerprint


def test_copies_are_independent(load):
    processor = load()
    twin = copy.deepcopy(processor)
    twin.image_seq_length = 9
    assert type(twin) is type(processor) and processor.image_seq_length == 4


def test_remote_code_unpickles_where_the_repo_was_never_loaded(tmp_path):
    collate = AutoProcessor.from_pretrained(ROOT, trust_remote_code=True, size=64, image_seq_length=4).collator()
    (tmp_path / "in").write_bytes(pickle.dumps((collate, ROWS)))
    code = """
        import pickle, sys
        sys.modules.update(divedoc=None, numba=None)
        collate, rows = pickle.load(open("in", "rb"))
        pickle.dump(dict(pickle.loads(pickle.dumps(collate))(rows)), open("out", "wb"))
    """
    run_python(code, cwd=tmp_path, HF_MODULES_CACHE=tmp_path / "empty")
    assert_same(pickle.loads((tmp_path / "out").read_bytes()), collate(ROWS))


def test_a_pickle_carries_the_source_once():
    processor = AutoProcessor.from_pretrained(ROOT, trust_remote_code=True, size=64, image_seq_length=4)
    for content in processor.collator(), [processor, processor.image_processor, copy.deepcopy(processor)]:
        assert pickle.dumps(content).count(b"class DIVEdocImageProcessor(") == 1


@pytest.mark.parametrize("read_in_worker", [False, True])
def test_only_bytes_leave_a_worker_unless_it_reads_them(p, read_in_worker):
    collate = p.collator(dtype="bfloat16", max_pages=2, image_mean=0.3)

    def in_worker(rows):
        batch = collate(rows)
        if read_in_worker:
            batch["pixel_values"].neg_()
        return batch, len(pickle.dumps(batch))

    ((batch, size),) = DataLoader(ROWS, 4, collate_fn=in_worker, num_workers=1, multiprocessing_context="fork")
    expected = collate(ROWS).pixel_values
    saved = pickle.dumps(batch)
    assert b"divedoc" not in saved and type(pickle.loads(saved)) is BatchFeature
    assert pickle.loads(saved).pixel_values.equal(batch.pixel_values)
    assert isinstance(batch, BatchFeature) and batch.pixel_values.equal(-expected if read_in_worker else expected)
    assert (size > expected.nbytes) == read_in_worker


@pytest.mark.parametrize("options", [{}, {"data_format": "channels_last"}, {"image_std": [0.2, 0.3, 0.4]}])
def test_a_worker_sends_one_plane_of_a_grey_page(p, options):
    grey, colour, speck = noise(600, 600, 1), noise(600, 600), np.zeros((600, 600, 3), np.uint8)
    speck[-1, -1, 2] = 1
    rows = [{"image": page, "question": "Who?", "answer": "Me"} for page in (grey, colour, 255 - grey, speck, grey)]
    collate = p.collator(size=600, **options)

    def in_worker(rows):
        batch = collate(rows)
        return batch, len(pickle.dumps(batch))

    ((batch, size),) = DataLoader(rows, 5, collate_fn=in_worker, num_workers=1, multiprocessing_context="fork")
    assert_same(batch, collate(rows))
    assert size // 600**2 == 1 + 3 + 1 + 3 + 1
