"""Take the mean out of the second moment's spectrum, which leaves the covariance of the documents."""

import numpy as np

from anchorflow.arrays import Floats
from anchorflow.moments.spectrum import Spectrum


def centred(spectrum: Spectrum, row_sums: Floats) -> Spectrum:
    """The other eigenpairs, one fewer, made exactly orthogonal to the mean's eigenvector sqrt(p), of value 1.

    Dropping the first would not do: groups of words that never meet each add another eigenvalue of 1.
    """
    mean = np.sqrt(row_sums).astype(np.float32)
    overlap = mean @ spectrum.vectors
    others = np.linalg.qr(overlap[:, None].astype(np.float64), mode="complete").Q[:, 1:]
    values, rotation = np.linalg.eigh(others.T * spectrum.values @ others)
    return Spectrum(spectrum.vectors @ (others @ rotation[:, ::-1]).astype(np.float32), values[::-1])
