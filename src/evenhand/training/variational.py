"""VaGeRy's student: a head with a Gaussian latent space, whose predictions are rectified."""

import torch
from torch import Tensor, nn

from evenhand.training.settings import Rectifier

DECODER_GAIN = 2

# Diagonal Gaussians: their means, and the logarithms of their standard deviations.
Gaussian = tuple[Tensor, Tensor]


class VariationalHead(nn.Module):
    """Logits are g(z) + r(w), where w is the prior's mean less z (Eqs. 8 and 9).

    Training draws z from the posterior, and prediction takes its mean.
    """

    def __init__(self, dimensions: int, classes: int, settings: Rectifier) -> None:
        super().__init__()
        latent, self._kl_weight = settings.latent, settings.kl_weight
        self.mean, self.log_deviation = nn.Linear(dimensions, latent), nn.Linear(dimensions, latent)
        self.decoder, self.receptance = nn.Linear(latent, classes), correction(latent, classes)
        self.prior_mean = nn.Parameter(torch.zeros(latent))
        self.prior_log_deviation = nn.Parameter(torch.zeros(latent))
        # The posterior starts as the prior. Random weights would linger in directions that few
        # labels say nothing about.
        for parameter in (*self.mean.parameters(), *self.log_deviation.parameters()):
            nn.init.zeros_(parameter)
        nn.init.orthogonal_(self.decoder.weight, DECODER_GAIN)

    @property
    def prior(self) -> Gaussian:
        return self.prior_mean, self.prior_log_deviation

    @property
    def first_weight(self) -> Tensor:
        return self.mean.weight

    def posterior(self, features: Tensor) -> Gaussian:
        return self.mean(features), self.log_deviation(features)

    def rectified(self, latent: Tensor) -> Tensor:
        logits: Tensor = self.decoder(latent) + self.receptance(self.prior_mean - latent)
        return logits

    def forward(self, features: Tensor) -> Tensor:
        return self.rectified(self.mean(features))

    def in_training(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The reception phase's logits, and its variational loss (Eqs. 3 and 10)."""
        posterior = self.posterior(features)
        penalty = self._kl_weight * divergence(posterior, self.prior).mean()
        return self.rectified(draw(posterior)), penalty


def correction(latent: int, classes: int) -> nn.Sequential:
    """The memory or the receptance module. It starts by correcting nothing."""
    last = nn.Linear(latent, classes)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(latent, latent), nn.ReLU(), last)


def draw(gaussian: Gaussian) -> Tensor:
    mean, log_deviation = gaussian
    return torch.addcmul(mean, log_deviation.exp(), torch.randn_like(mean))


def divergence(first: Gaussian, second: Gaussian) -> Tensor:
    """KL(first || second), summed over the last axis."""
    log_ratio, gap = first[1] - second[1], (first[0] - second[0]) / second[1].exp()
    return (((2 * log_ratio).exp() + gap.square() - 1) / 2 - log_ratio).sum(dim=-1)


def aggregate(posteriors: Gaussian) -> Gaussian:
    """The one Gaussian with the mean and variance of a mixture of (items, latent) posteriors."""
    means, log_deviations = posteriors
    variance = means.var(dim=0, correction=0) + (2 * log_deviations).exp().mean(dim=0)
    return means.mean(dim=0), variance.log() / 2
