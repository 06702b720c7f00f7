"""What one would run without evenhand, timed in the peers' environment. Loading is not counted."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch


def texts(name, device):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(name, device=device).encode


def images(name, device):
    from PIL import Image
    from transformers import AutoModel
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    processor, model = AutoImageProcessor.from_pretrained(name), AutoModel.from_pretrained(name)
    model.to(device).eval()

    @torch.inference_mode()
    def batch(paths):
        inputs = processor([Image.open(path).convert("RGB") for path in paths], return_tensors="pt")
        return model(**inputs.to(device)).last_hidden_state[:, 0].cpu().numpy()

    return lambda paths: np.concatenate(
        [batch(paths[n : n + 16]) for n in range(0, len(paths), 16)]
    )


if __name__ == "__main__":
    kind, name, device, listing, output = sys.argv[1:]
    items = json.loads(Path(listing).read_bytes())
    encode = {"text": texts, "image": images}[kind](name, device)
    encode(items[:16])
    started = time.perf_counter()
    vectors = encode(items)
    print(time.perf_counter() - started)
    np.save(output, vectors)
