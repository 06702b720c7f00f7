"""Texts and sentence pairs through a pretrained transformer."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from evenhand.data.content import Content
from evenhand.data.encoders.base import Batch, Encoder, Spec, Vectors
from evenhand.data.encoders.pretrained import folder_of, load_network, loading, read_config
from evenhand.progress import progress

MAX_TOKENS = 512
# Tokenising a book to keep its first page would take longer than encoding that page.
CHARACTERS_PER_TOKEN = 32
# Small batches stay in a CPU's cache; a GPU needs large ones to be kept busy.
BATCH_TOKENS = {"cpu": 2048}
GPU_BATCH_TOKENS = 32_768
# Lifts the cosine, one number among thousands, to where a penalised head can use it.
COSINE_WEIGHT = 4.0


class TextEncoder(Encoder):
    """Pools the last layer as the model's sentence-transformers settings say, or by its mean.

    A sentence encoder reads the two texts of a pair apart, as it was trained to, and the pair
    is (u, v, |u - v|, cosine). Any other model reads them together.
    """

    def __init__(self, spec: Spec, device: torch.device) -> None:
        folder = folder_of(spec)
        self._device = device
        with loading(spec, "text") as transformers:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(
                folder, trust_remote_code=False
            )
            network = load_network(transformers, folder, device)
            self._network = network.get_encoder() if network.config.is_encoder_decoder else network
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
            probe = Content({str(n): np.array(["a"], dtype=object) for n in range(spec["texts"])})
            self.spec["dimensions"] = self.encode(probe).shape[1]

    def batches(self, content: Content) -> Iterator[Batch]:
        """Texts of like length go together, so that next to nothing is spent on padding."""
        budget = BATCH_TOKENS.get(self._device.type, GPU_BATCH_TOKENS)
        for start in range(0, len(content), self.batch_size):
            inputs = self._tokenise(content.take(slice(start, start + self.batch_size)))
            lengths = np.max([[len(ids) for ids in part["input_ids"]] for part in inputs], axis=0)
            order = np.argsort(-lengths, kind="stable")
            while len(order):
                rows, order = np.split(order, [max(1, budget // max(1, lengths[order[0]]))])
                yield start + rows, self._combine([self._embed(part, rows) for part in inputs])

    def encode(self, content: Content) -> Vectors:
        rows = np.arange(len(content))
        return self._combine([self._embed(part, rows) for part in self._tokenise(content)])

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
                *sides, truncation=True, max_length=limit + spare, return_attention_mask=True
            )
            for sides in passes
        ]

    def _embed(self, tokens: Any, rows: np.ndarray) -> Tensor:
        width = max(1, *(len(tokens["input_ids"][row]) for row in rows))
        inputs = {}
        for name, values in tokens.items():
            filler = (self._tokenizer.pad_token_id or 0) if name == "input_ids" else 0
            padded = np.full((len(rows), width), filler)
            for target, row in zip(padded, rows, strict=True):
                target[: len(values[row])] = values[row]
            inputs[name] = torch.from_numpy(padded).to(self._device)
        with torch.inference_mode():
            states = self._network(**inputs).last_hidden_state
        if self.spec["pooling"] == "first":
            return normalize(states[:, 0])
        return normalize((states * inputs["attention_mask"][..., None]).sum(dim=1))

    @staticmethod
    def _combine(sides: Sequence[Tensor]) -> Vectors:
        if len(sides) == 2:
            u, v = sides
            sides = [u, v, (u - v).abs(), COSINE_WEIGHT * (u * v).sum(dim=1, keepdim=True)]
        return torch.cat(list(sides), dim=1).cpu().numpy()
