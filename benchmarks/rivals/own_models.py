"""Models as users write them. They need nothing but PyTorch, so the rivals can load them too."""

from torch import nn
from torch.nn import functional as F


class Small(nn.Module):
    def __init__(self, input_shape, outputs):
        super().__init__()
        channels, side, _ = input_shape
        self.first, self.second = nn.Conv2d(channels, 8, 3), nn.Conv2d(8, 16, 3)
        self.hidden, self.out = nn.Linear(16 * ((side - 6) // 4) ** 2, 64), nn.Linear(64, outputs)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.first(x)), 2)
        x = F.max_pool2d(F.relu(self.second(x)), 2)
        return self.out(F.relu(self.hidden(x.view(x.size(0), -1))))


def wide(input_shape, outputs):
    channels, side, _ = input_shape
    return nn.Sequential(
        *(nn.Conv2d(channels, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(64 * (side // 4) ** 2, outputs)),
    )


def normed(input_shape, outputs):
    """It has no cohort form."""
    return nn.Sequential(nn.LayerNorm(input_shape), Small(input_shape, outputs))


class Recurrent(nn.Module):
    """It has no cohort form, and it draws random numbers."""

    def __init__(self, input_shape, outputs):
        super().__init__()
        self.rows = nn.LSTM(input_shape[2], 64, batch_first=True)
        self.out = nn.Sequential(nn.BatchNorm1d(64), nn.Dropout(0.1), nn.Linear(64, outputs))

    def forward(self, x):
        return self.out(self.rows(x.flatten(1, 2))[0][:, -1])
