"""TRL's own trainers, on a tiny model. The references are the same conversations unpacked, and `DPOTrainer`."""

import pickle
import re

import datasets
import pytest
import torch
from support.helpers import ROOT, SMOL, build, real_texts, write

import shardstore as ss

pytestmark = [pytest.mark.slow, pytest.mark.hub]

CHATS = [
    [{"role": "user", "content": text[:30]}, {"role": "assistant", "content": text}] for text in real_texts(12, 40)
]
VOCAB_SIZE = 1000
QUIET = {"report_to": "none", "use_cpu": True, "bf16": False, "max_steps": 1, "save_strategy": "no"}


def tiny_model(seed=0):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=VOCAB_SIZE, initializer_range=0.5, **sizes)  # Context matters to it.
    return LlamaForCausalLM(config)


@pytest.fixture(scope="module")
def tokenizer():
    """SmolLM2's template and markers. With its 49,152 ids, nearly all of a step's time would go to the logits."""
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMOL).train_new_from_iterator(real_texts(), VOCAB_SIZE)


@pytest.fixture(scope="module")
def chats(tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("chats")
    build(write(folder / "in.jsonl", [{"m": turns} for turns in CHATS]), folder / "out", tokenizer, messages_field="m")
    return ss.open(folder / "out")


@pytest.mark.parametrize("checkpoints", [False, True])
@pytest.mark.parametrize("kind", [ss.Packed, ss.Padded])
def test_the_first_loss_of_sft_is_that_of_the_conversations_unpacked(tmp_path, chats, tokenizer, kind, checkpoints):
    from trl import SFTConfig, SFTTrainer

    model, total, count = tiny_model(), 0, 0
    for row in ss.Padded(chats, 400, fields=["input_ids", "labels"]):
        scored = int((row["labels"] >= 0).sum())
        total += model(**{field: torch.tensor(values)[None] for field, values in row.items()}).loss.item() * scored
        count += scored

    view = kind(chats, 400, ignore_index=-1)
    assert (len(view) < len(CHATS) / 2) == (kind is ss.Packed)
    config = SFTConfig(
        str(tmp_path),
        per_device_train_batch_size=len(view),
        gradient_checkpointing=checkpoints,
        dataset_kwargs={"skip_prepare_dataset": True},
        **QUIET,
    )
    trainer = SFTTrainer(model, config, train_dataset=ss.sft_dataset(view), processing_class=tokenizer)
    assert trainer.train().training_loss == pytest.approx(total / count, rel=1e-5)


def test_each_epoch_of_sft_reads_that_epoch_of_a_mixture(tmp_path, chats, tokenizer):
    from trl import SFTConfig, SFTTrainer

    view = ss.Mixture({"a": ss.Padded(chats, 400, fields=["input_ids", "labels"])}, [1], rows=4)
    seen = []

    class Noting(SFTTrainer):
        def training_step(self, model, inputs, *_):
            seen.append(sorted(inputs["labels"][inputs["labels"] >= 0].tolist()))
            return torch.zeros(())

    settings = QUIET | {"max_steps": 3, "per_device_train_batch_size": 4}
    config = SFTConfig(str(tmp_path), dataset_kwargs={"skip_prepare_dataset": True}, **settings)
    Noting(tiny_model(), config, train_dataset=ss.sft_dataset(view), processing_class=tokenizer).train()
    expected = [view.take(range(4), epoch)["labels"] for epoch in range(3)]
    assert seen == [sorted(labels[labels >= 0].tolist()) for labels in expected]
    assert seen[0] != seen[1] != seen[2]


def test_the_dataset_holds_no_tokens_and_pickles(chats):
    dataset = ss.sft_dataset(ss.Packed(chats, 400))
    assert dataset.data.nbytes <= 8 * len(dataset)
    assert pickle.loads(pickle.dumps(dataset))[1] == dataset[1]


def test_a_sample_of_packed_rows_warns_that_documents_would_see_each_other(chats):
    packed = ss.Packed(chats, 400)
    for view in (packed, ss.Mixture({"a": packed}, [1])):
        with pytest.warns(ss.ShardstoreWarning, match="sft_dataset"):
            ss.sample(view, 2, format="dataset", fields=["input_ids", "position_ids"])
    with pytest.warns(ss.ShardstoreWarning, match="position_ids"):
        ss.sample(packed, 2)
    assert len(ss.sample(packed, 2, fields=["input_ids", "labels", "position_ids"])) == 3
    assert len(ss.sample(ss.Padded(chats, 400), 2, format="dataset")) == 2


def test_the_manuals_dpo_loss_is_that_of_trl(tmp_path, tokenizer):
    from trl import DPOConfig, DPOTrainer

    rows = [{"prompt": text[:20], "chosen": f" {text[20:]}", "rejected": " No."} for text in real_texts(4, 40)]
    fields = {f"{name}_field": name for name in rows[0]}
    build(write(tmp_path / "in.jsonl", rows), tmp_path / "out", tokenizer, **fields)
    [batch] = ss.Loader(ss.Preferences(ss.open(tmp_path / "out"), 128), len(rows))
    recipe = {"torch": torch}
    exec(
        re.search(r"def log_probability.*?(?=\n\n\nreference)", (ROOT / "docs/trainers/trl.md").read_text(), re.DOTALL)[
            0
        ],
        recipe,
    )
    ours = recipe["dpo_loss"](tiny_model(0), tiny_model(1), batch).item()

    config = DPOConfig(str(tmp_path), per_device_train_batch_size=len(rows), **QUIET)
    dataset = datasets.Dataset.from_list(rows)
    trainer = DPOTrainer(tiny_model(0), tiny_model(1), config, train_dataset=dataset, processing_class=tokenizer)
    assert trainer.train().training_loss == pytest.approx(ours, rel=1e-4)
