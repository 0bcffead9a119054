"""The built-in model for tables and time series."""

from torch import nn

from learning.errors import InputError

HIDDEN = 32


def forecaster(input_shape: tuple[int, ...], outputs: int) -> nn.Module:
    """One hidden layer, because the noise of differential privacy grows with the number of weights."""
    if len(input_shape) != 1:
        raise InputError(
            f"forecaster takes a flat row of features, and these records have shape {input_shape}. "
            'Set model.name = "mlp", or name a model of your own.'
        )
    return nn.Sequential(nn.Linear(input_shape[0], HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, outputs))
