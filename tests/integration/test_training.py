"""With the tools that people train with: torch, torchrun, torchdata and transformers."""

import json
import math
import re

import numpy as np
import pytest
import torch
from support.forked import run_ranks
from support.helpers import ROOT, real_texts, store_of, torchrun, write
from torch.utils.data import DataLoader

import shardstore as ss
from shardstore.device import to_device

pytestmark = pytest.mark.slow

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def tiny_llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=259, initializer_range=0.2, **sizes))


@pytest.mark.parametrize("start", ["spawn", "fork"])
def test_dataloader_workers(store, start):
    view = ss.Mixture({"a": ss.Packed(store, 64), "b": ss.Chunks(store, 64)}, [1, 1], rows=40)
    view[0]  # so that the parent holds mappings
    batches = DataLoader(view, 8, num_workers=2, multiprocessing_context=start)
    assert torch.cat([batch["targets"] for batch in batches]).tolist() == view.take(range(40))["targets"].tolist()


def test_stateful_dataloader_resumes(store):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def make():
        generator = torch.Generator().manual_seed(0)
        return StatefulDataLoader(ss.Packed(store, 256), 8, shuffle=True, num_workers=1, generator=generator)

    first, second = make(), make()
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert [batch["input_ids"].tolist() for batch in second] == [batch["input_ids"].tolist() for batch in batches] != []


def test_a_view_is_a_trainers_dataset(store, tmp_path):
    from transformers import Trainer, TrainingArguments

    settings = {"max_steps": 12, "learning_rate": 1e-2, "logging_steps": 6, "save_strategy": "no", "report_to": []}
    view = ss.Packed(store, 64, fields=["input_ids", "labels", "position_ids"])
    trainer = Trainer(tiny_llama(), TrainingArguments(str(tmp_path), use_cpu=True, **settings), train_dataset=view)
    trainer.train()
    early, late = (entry["loss"] for entry in trainer.state.log_history[:2])
    assert late < early


@torch.no_grad()
def test_a_packed_row_gives_each_document_its_own_logits(store):
    model, view = (
        tiny_llama().eval(),
        ss.Packed(store, 200, fields=["input_ids", "position_ids", "labels", "segment_ids"]),
    )
    batch = next(iter(ss.Loader(view, 4)))
    segments = batch.pop("segment_ids")
    packed, losses = model(**batch, use_cache=False), []
    assert segments.max() > 1
    for row, number in {(i, int(segment)) for i in range(4) for segment in segments[i] if segment}:
        ids = batch["input_ids"][row, segments[row] == number]
        alone = model(ids[None]).logits[0]
        torch.testing.assert_close(packed.logits[row, segments[row] == number], alone, atol=1e-4, rtol=1e-4)
        losses.append(torch.nn.functional.cross_entropy(alone[:-1], ids[1:], reduction="none"))
    torch.testing.assert_close(packed.loss, torch.cat(losses).mean())


def test_varlen_equals_the_flattening_collator(tmp_path):
    from transformers import DataCollatorWithFlattening

    store = store_of(tmp_path, ["abc", "d", "efgh", ">>"])
    view = ss.Packed(store, 9, fields=["input_ids", "position_ids"])
    batch = next(iter(ss.Loader(view, 2, shuffle=False)))
    pieces = np.split(flat := batch["input_ids"].numpy().ravel(), np.flatnonzero(flat == 1)[1:])
    theirs = DataCollatorWithFlattening(return_flash_attn_kwargs=True)([{"input_ids": ids.tolist()} for ids in pieces])
    for ours in (ss.varlen(batch), ss.varlen(view.take([0, 1]))):
        assert all(np.array_equal(value, theirs[key]) for key, value in ours.items())
    assert ss.varlen(batch)["cu_seq_lens_q"].dtype == torch.int32


def test_the_example_resumes_under_torchrun_with_the_same_losses(tmp_path):
    store_of(tmp_path / "store", real_texts(40, 30), val=0.2)  # so small that the run passes an epoch's edge

    def train(processes, out, steps, launch=run_ranks):
        sizes = ["--batch-size", 12, "--seq-len", 16, "--width", 32, "--layers", 1]
        arguments = [tmp_path / "store", "--out", tmp_path / out, "--steps", steps, *sizes]
        printed = launch(processes, ROOT / "scripts/train_gpt.py", *arguments)
        return [float(number) for number in re.findall(r"(?:loss|byte) (\S+)", printed)]

    unbroken = train(2, "a", 14, torchrun)
    assert train(2, "b", 4)[:4] + train(2, "b", 9)[:5] == unbroken[:9]
    assert train(3, "b", 14) == pytest.approx(unbroken[9:], abs=1e-4)  # sums in another order round differently


def test_a_program_may_end_right_after_the_meters_sum(tmp_path):
    code = """
import weakref, torch, torch.distributed as dist, shardstore as ss
dist.init_process_group("gloo")
sums, all_reduce = [], dist.all_reduce
dist.all_reduce = lambda tensor, **options: sums.append(weakref.ref(work := all_reduce(tensor, **options))) or work
meter = ss.BitsPerByte([1])
meter.update(torch.ones(1), torch.zeros(1))
meter.compute(), meter.compute()
del meter
print("held" if sums[0]() and sums[1]() else "left to gloo's thread")
dist.destroy_process_group()
"""
    assert run_ranks(2, write(tmp_path / "end.py", code)).count("held") == 2


def test_the_meter_sums_ranks_before_dividing(tmp_path):
    code = """
import math, torch, torch.distributed as dist, shardstore as ss
dist.init_process_group("gloo")
meter = ss.BitsPerByte([0, 1, 9])
meter.update(torch.tensor([math.log(2) * 4]), torch.tensor([dist.get_rank() + 1]))
assert abs(meter.compute() - 0.8) < 1e-6 and meter.compute() == meter.compute()
print("agreed")
dist.destroy_process_group()
"""
    assert run_ranks(2, write(tmp_path / "meter.py", code)).count("agreed") == 2


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_narrow_arrays_widen_to_the_same_values(device):
    cases = {np.uint16: [0, 32768, 65535], np.int32: [-100, 0, 2**31 - 1], np.uint32: [0, 1, 200_000], bool: [1, 0, 1]}
    for dtype, values in cases.items():
        wide = to_device(np.array([values, values], dtype)[:, 1:], device)
        assert (wide.tolist(), wide.dtype, wide.is_contiguous()) == ([values[1:]] * 2, torch.int64, True)


def test_batches_go_to_the_device_that_is_named(store):
    batch = next(iter(ss.Loader(ss.Packed(store, 8, fields=ss.Packed.FIELDS), 2, device="meta")))
    tensors = [*store.get_batch(2, 8, device="meta"), *batch.values()]
    assert {(one.device.type, one.shape, one.dtype, one.is_contiguous()) for one in tensors} == {
        ("meta", (2, 8), torch.int64, True)
    }


@needs_cuda
def test_cuda_batches_are_right_while_the_device_lags(store):
    view = ss.Packed(store, 64, fields=ss.Packed.FIELDS)
    torch.cuda._sleep(2_000_000_000)  # every copy below is still in flight when the next is staged
    batches = list(ss.Loader(view, 4, device="cuda"))
    drawn = [store.get_batch(4, 64, device="cuda", generator=torch.Generator().manual_seed(i)) for i in range(50)]
    for ours, expected in zip(batches, ss.Loader(view, 4)):
        assert all(torch.equal(ours[field].cpu(), expected[field]) for field in expected)
    for i, pair in enumerate(drawn):
        expected = store.get_batch(4, 64, generator=torch.Generator().manual_seed(i))
        assert all(torch.equal(ours.cpu(), theirs) for ours, theirs in zip(pair, expected))


@needs_cuda
def test_the_meter_on_cuda():
    meter = ss.BitsPerByte([0, 2])
    meter.update(torch.tensor([9.0, np.log(2), 9.0], device="cuda"), torch.tensor([0, 1, -100], device="cuda"))
    assert meter.compute() == pytest.approx(0.5)


def test_ranks_share_the_work_of_measuring(tmp_path):
    store_of(tmp_path / "store", real_texts(7, 60))
    code = f"""
import json, torch, torch.distributed as dist, shardstore as ss
dist.init_process_group("gloo")
torch.manual_seed(0)
store, table, calls = ss.open({str(tmp_path / "store")!r}), torch.nn.Embedding(259, 259), []
def model(ids):
    calls.append(ids.numel())
    return table(ids)
shared = ss.evaluate_bpb(model, store, 16, batch_size=2, across_ranks=True)
meter = ss.BitsPerByte([1], ["a", "b", "c"])
meter.update(torch.ones(1, 2) * (1 + dist.get_rank()), torch.zeros(1, 2), torch.tensor([dist.get_rank()]))
result = [shared, ss.evaluate_bpb(table, store, 16), len(calls), sum(calls), meter.compute_by_source()]
open({str(tmp_path)!r} + f"/{{dist.get_rank()}}.json", "w").write(json.dumps(result))
dist.destroy_process_group()
"""
    run_ranks(2, write(tmp_path / "measure.py", code))
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    shared, alone, calls, tokens, by_source = first
    assert shared == second[0] == pytest.approx(alone)
    assert calls == second[2]
    assert tokens < 0.8 * (tokens + second[3])
    assert by_source == second[4] == pytest.approx({"a": 1 / math.log(2), "b": 2 / math.log(2)})
