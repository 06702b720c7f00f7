"""Texts and sentence pairs through a pretrained transformer."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evenhand.data.content import Content
from evenhand.data.encoders.backbone import Backbone, NetworkEncoder, masked_mean
from evenhand.data.encoders.base import Spec
from evenhand.data.encoders.pretrained import folder_of, load_network, loading, read_config
from evenhand.data.inputs import Inputs, Padded
from evenhand.progress import progress

MAX_TOKENS = 512
# Tokenising a book to keep its first page would take longer than encoding that page.
CHARACTERS_PER_TOKEN = 32
# Small batches stay in a CPU's cache; a GPU needs large ones to be kept busy.
BATCH_TOKENS = {"cpu": 2048}
GPU_BATCH_TOKENS = 32_768
# Only texts of equal length share a batch, so many are tokenised together.
CHUNK_TEXTS = {"cpu": 4096}
GPU_CHUNK_TEXTS = 32_768


class TextBackbone(Backbone):
    """Reads a value at each position for every one of `fields`: the token, and perhaps its type."""

    def __init__(self, network: Any, fields: list[str], pooling: str, positions: int) -> None:
        super().__init__(network, positions)
        self.fields, self._pooling = fields, pooling

    def pooled(self, side: Padded) -> Tensor:
        inputs = dict(zip(self.fields, side.values.long().unbind(dim=2), strict=True))
        states: Tensor = self.network(**inputs, attention_mask=side.mask.long()).last_hidden_state
        return states[:, 0] if self._pooling == "first" else masked_mean(states, side.mask)

    def blank(self, side: Padded) -> Padded:
        return Padded(side.mask.new_zeros(*side.mask.shape, len(self.fields)), side.mask)


class TextEncoder(NetworkEncoder):
    """Pools the last layer as the model's sentence-transformers settings say, or by its mean.

    A sentence encoder reads the two texts of a pair apart, as it was trained to, and the pair
    is (u, v, |u - v|, cosine). Any other model reads them together.
    """

    backbone: TextBackbone

    def __init__(self, spec: Spec, device: torch.device) -> None:
        folder = folder_of(spec)
        self.device = device
        with loading(spec, "text") as transformers:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(
                folder, trust_remote_code=False
            )
            network = load_network(transformers, folder, device)
            sentence = read_config(folder, "sentence_bert_config.json")
            pooling = read_config(folder, "1_Pooling/config.json")
            first = pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode") == "cls"
            limit = min(
                sentence.get("max_seq_length") or MAX_TOKENS,
                self._tokenizer.model_max_length,
                getattr(network.config, "max_position_embeddings", MAX_TOKENS),
            )
            settings = {
                "type": "text",
                "max_tokens": limit,
                "pooling": "first" if first else "mean",
                "pairs": "apart" if pooling else "together",
            }
            super().__init__(settings | spec)
            self.backbone = TextBackbone(
                network.get_encoder() if network.config.is_encoder_decoder else network,
                [name for name in self._tokenizer("a") if name != "attention_mask"],
                self.spec["pooling"],
                BATCH_TOKENS.get(device.type, GPU_BATCH_TOKENS),
            ).eval()
            self.batch_size = CHUNK_TEXTS.get(device.type, GPU_CHUNK_TEXTS)
            self._measure()

    def inputs(self, content: Content) -> Inputs:
        passes, columns = self._tokenise(content), []
        for name in self.backbone.fields:
            # Some tokenisers give nothing for an empty text, and a network needs a position.
            items = zip(*(part[name] for part in passes), strict=True)
            sequences = [tokens or [0] for sides in items for tokens in sides]
            columns.append(np.fromiter(chain.from_iterable(sequences), np.int32))
        lengths = np.reshape([len(tokens) for tokens in sequences], (len(content), -1))
        return Inputs.of(np.stack(columns, axis=1), self.device, lengths)

    def sample(self) -> Inputs:
        texts = np.array(["a", "a good day, 1 2 3"], dtype=object)
        return self.inputs(Content({str(n): texts for n in range(self.spec["texts"])}))

    def tokenizer_json(self) -> bytes:
        """For the `tokenizers` library alone, set to cut texts as here and to pad them."""
        tokenizer = deepcopy(self._tokenizer.backend_tokenizer)
        tokenizer.enable_truncation(
            self.spec["max_tokens"], direction=self._tokenizer.truncation_side
        )
        tokenizer.enable_padding(pad_id=self._tokenizer.pad_token_id or 0)
        return str(tokenizer.to_str()).encode()

    def cut_short(self, content: Content, rows: Sequence[int]) -> int:
        content = content.take(np.array(rows, dtype=np.int64))
        count, limit = 0, self.spec["max_tokens"]
        # A token holds at least a byte, and a character at most four.
        characters = np.sum([[len(t) for t in texts] for texts in content.columns.values()], axis=0)
        long = np.flatnonzero(4 * characters + 8 > limit)
        with progress("Measuring texts", len(long)) as advance:
            for start in range(0, len(long), self.batch_size):
                chunk = content.take(long[start : start + self.batch_size])
                inputs = self._tokenise(chunk, spare=1)
                over = [[len(ids) > limit for ids in part["input_ids"]] for part in inputs]
                count += int(np.any(over, axis=0).sum())
                advance(len(chunk))
        return count

    def _tokenise(self, content: Content, spare: int = 0) -> list[Any]:
        """The inputs of each pass through the network: one, or two for a pair read apart."""
        limit = self.spec["max_tokens"]
        texts = [[t[: limit * CHARACTERS_PER_TOKEN] for t in c] for c in content.columns.values()]
        passes = [[side] for side in texts] if self.spec["pairs"] == "apart" else [texts]
        return [
            self._tokenizer(
                *sides, truncation=True, max_length=limit + spare, return_attention_mask=False
            )
            for sides in passes
        ]
