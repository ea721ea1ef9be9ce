"""The 95% interval of a mean of paired differences."""

import math
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean

_MISS = 0.05


def interval(
    differences: Sequence[float], weights: Sequence[int], scale: float
) -> tuple[float, float]:
    """Return Student's interval, widened where the cases are too few or too alike to trust it.

    Each difference is that of one independent case, and `scale` is the size of a score.
    """
    count = len(differences)
    if count < 2:
        return -math.inf, math.inf
    mean, total = fmean(differences, weights), sum(weights)
    pairs = zip(differences, weights, strict=True)
    spread = math.hypot(*((each - mean) * weight / total for each, weight in pairs))
    margin = _student(count - 1) * spread * math.sqrt(count / (count - 1))
    # Cases that all agree have no variance, yet this share of all possible cases could behave
    # otherwise and have been missed by chance. Allow for those to go the other way. As in a sign
    # test, it then takes six cases to exclude zero.
    unseen = 1 - math.pow(_MISS / 2, 1 / count)
    margin = max(margin, unseen * (2 * abs(mean) if any(differences) else scale))
    return mean - margin, mean + margin


@lru_cache(maxsize=64)
def _student(freedom: int) -> float:
    """Return the two-sided critical value of Student's t, by bisection."""
    low, high = 0.0, math.pi / 2
    for _ in range(40):
        angle = (low + high) / 2
        if _share_within(angle, freedom) < 1 - _MISS:
            low = angle
        else:
            high = angle
    return math.sqrt(freedom) * math.tan(high)


def _share_within(angle: float, freedom: int) -> float:
    """Return P(|t| < sqrt(freedom) * tan(angle)), by its finite series in the angle's cosine."""
    is_odd, cosine = freedom % 2, math.cos(angle)
    total, term = 0.0, cosine if is_odd else 1.0
    for power in range(is_odd, freedom - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    total *= math.sin(angle)
    return (angle + total) * 2 / math.pi if is_odd else total
