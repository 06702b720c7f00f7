"""Distances between points, in blocks that stay in the processor's cache."""

from collections.abc import Callable

import torch
from torch import Tensor

BLOCK_ROWS = {"cpu": 1000}
GPU_BLOCK_ROWS = 16_000


def blocks(count: int, device: torch.device) -> list[slice]:
    step = BLOCK_ROWS.get(device.type, GPU_BLOCK_ROWS)
    return [slice(start, start + step) for start in range(0, count, step)]


def squared_norms(points: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(points, dim=1)
    return norms.square_()


def squared_distances(points: Tensor, others: Tensor) -> Tensor:
    """(n, m) from (n, d) and (m, d). Rounding may leave a distance of nothing just below it."""
    products = torch.addmm(squared_norms(others), points, others.T, alpha=-2)
    return products.add_(squared_norms(points)[:, None])


def nearest_distances(
    points: Tensor,
    others: Tensor,
    distances: Callable[[Tensor, Tensor], Tensor] = squared_distances,
) -> Tensor:
    """Each point's squared distance to the nearest of the others: infinite if there are none."""
    nearest = points.new_full((len(points),), torch.inf)
    for rows in blocks(len(points), points.device):
        for columns in blocks(len(others), points.device):
            nearest[rows].clamp_(max=distances(points[rows], others[columns]).amin(dim=1))
    return nearest


def pairwise(points: Tensor, likeness: Callable[[Tensor], Tensor]) -> Tensor:
    """The (n, n) values of a function of the squared distance. Each pair is computed once."""
    matrix = likeness(points[:0, :0]).new_empty(len(points), len(points))
    parts = blocks(len(points), points.device)
    for number, rows in enumerate(parts):
        for columns in parts[number:]:
            matrix[rows, columns] = block = likeness(
                squared_distances(points[rows], points[columns])
            )
            matrix[columns, rows] = block.T
    return matrix


def framing(sample: Tensor, *, centre: bool = True) -> Callable[[Tensor], Tensor]:
    """Moves points to the sample's middle and to its scale, where squares keep their precision."""
    middle = sample.mean(dim=0) if centre else torch.zeros_like(sample[0])
    reach = torch.maximum(sample.amax(dim=0) - middle, middle - sample.amin(dim=0)).amax()
    # A power of two rounds nothing away, so one pass can scale and then subtract.
    scale = 2.0 ** -max(int(reach.frexp().exponent), -100)
    shift = -scale * middle
    return lambda points: torch.add(shift, points, alpha=scale)


def unit_length(points: Tensor) -> Tensor:
    points = points / points.abs().amax(dim=1, keepdim=True).clamp_(min=1e-37)
    return torch.nn.functional.normalize(points, out=points)
