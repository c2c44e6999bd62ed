"""The distribution of a sum over many independent racks."""

import math
from collections.abc import Sequence

import numpy as np

from rackslice._planner.shape import Floats


def sum_distribution(terms: Sequence[tuple[Floats, int]]) -> tuple[int, Floats]:
    """Sum `count` draws of each `(chances, count)`, where `chances[v]` is the chance of `v`.

    Returns `(low, cumulative)`: the sum is at most `low + i` with chance `cumulative[i]`.
    The cost grows with the square root of the counts. The absolute error is about the
    total count times 1e-16.
    """
    mean = variance = 0.0
    for chances, count in terms:
        values = np.arange(len(chances))
        centre = float(chances @ values)
        mean += count * centre
        variance += count * float(chances @ (values - centre) ** 2)

    # By Bernstein's inequality, under 1e-17 of the mass lies further from the mean than this.
    reach = 9 * math.sqrt(variance) + 27 * max(len(chances) for chances, _ in terms)
    largest = sum(count * (len(chances) - 1) for chances, count in terms)
    low, high = max(0, math.floor(mean - reach)), min(largest, math.ceil(mean + reach))

    # A transform as long as that window gives the sum modulo its length, which is enough.
    length = 1 << (high - low).bit_length()
    spectrum = np.ones(length // 2 + 1, dtype=np.complex128)
    for chances, count in terms:
        spectrum *= np.fft.rfft(chances, length) ** count
    window = np.roll(np.fft.irfft(spectrum, length), -low)[: high - low + 1]
    cumulative = np.maximum.accumulate(np.cumsum(window).clip(min=0))
    return low, cumulative / cumulative[-1]
