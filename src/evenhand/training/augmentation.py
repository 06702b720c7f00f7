"""The usual augmentation for CIFAR, for a whole batch at once."""

import torch
from torch import nn

from evenhand.data.inputs import Padded

PADDING = 4


def shift_and_mirror(side: Padded) -> Padded:
    """Crop each (size, size, 3) image at random from a padded copy, and mirror half of them."""
    images = side.values[:, 0]
    count, size, device = len(images), images.shape[1], images.device
    steps = torch.arange(size, device=device)
    down, across = torch.randint(2 * PADDING + 1, (2, count, 1), device=device)
    mirrored = torch.rand(count, 1, device=device) < 0.5
    rows, columns = down + steps, across + torch.where(mirrored, size - 1 - steps, steps)
    padded = nn.functional.pad(images, (0, 0, *[PADDING] * 4))
    items = torch.arange(count, device=device)[:, None, None]
    return Padded(padded[items, rows[:, :, None], columns[:, None]][:, None], side.mask)
