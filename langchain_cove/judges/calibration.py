"""The linear models that turn the embedded models' outputs into probabilities.

`python -m benchmarks.verification.fitting` writes their weights to calibration.json.
"""

import json
import math
from importlib.resources import files

import numpy as np
from numpy.typing import ArrayLike

_MAX_PROBABILITY = 0.999
_PARAMETERS = {
    name: np.array(row) for name, row in json.loads((files(__package__) / "calibration.json").read_bytes()).items()
}


def compute_score(model_name: str, features: ArrayLike) -> float:
    """Return the output of the linear model `model_name` for `features`. For several rows, return the lowest output."""
    parameters = _PARAMETERS[model_name]
    return float(parameters[0] + np.min(np.dot(features, parameters[1:])))


def to_probability(log_odds: float) -> float:
    return (1 + math.tanh(log_odds / 2)) / 2


def to_log_odds(probability: float) -> float:
    probability = min(max(probability, 1 - _MAX_PROBABILITY), _MAX_PROBABILITY)
    return math.log(probability / (1 - probability))
