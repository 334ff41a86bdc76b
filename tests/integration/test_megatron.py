"""The manual's recipe, with Megatron's own builder of datasets."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.helpers import contents

import shardstore as ss

pytestmark = pytest.mark.slow


def test_the_joined_dataset_gives_more_samples_than_one_pass_has(store, tmp_path, cli):
    from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig

    cli("convert", store.path, "-o", tmp_path / "joined", "--to", "megatron")
    before = contents(tmp_path / "joined")
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=32,
        blend_per_split=[([str(tmp_path / "joined/train")], None), None, None],
        path_to_cache=str(tmp_path / "cache"),
        tokenizer=SimpleNamespace(unique_identifiers={"name": "bytes"}, eod=2, vocab_size=259),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
        create_attention_mask=False,
    )
    one_pass = store.num_tokens // 32
    sizes = [5 * one_pass // 2, 0, 0]
    train, _, _ = BlendedMegatronDatasetBuilder(GPTDataset, sizes, lambda: True, config).build()
    assert len(train) >= sizes[0]

    seen = np.bincount(np.concatenate([train[index]["tokens"] for index in range(len(train))]), minlength=259)
    stored = np.bincount(ss.open(store.path).tokens[:], minlength=259)
    assert (seen <= 3 * stored).all()
    assert seen.sum() >= 3 * stored.sum() - 32
    assert contents(tmp_path / "joined") == before
