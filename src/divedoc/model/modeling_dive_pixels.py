"""The numbers that a page's bytes become. The processor and the model share this, so that both round alike."""

from collections.abc import Sequence

import numpy as np


def normalised_bytes(factor: float, mean: Sequence[float], std: Sequence[float]) -> np.ndarray:
    """A float32 table of shape (3, 256). As in training, rescaling is done in float64 and normalising in float32."""
    rescaled = (np.arange(256) * factor).astype(np.float32)
    means, deviations = np.array([mean, std], np.float32)[:, :, None]
    return (rescaled - means) / deviations
