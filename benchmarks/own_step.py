"""FedProx, as a user's local step."""

from roadfed import LocalStep


class FedProx(LocalStep):
    def loss(self, model, x, y, start):
        drift = sum(((weight - start[name]) ** 2).sum() for name, weight in model.named_parameters())
        return super().loss(model, x, y, start) + 0.01 / 2 * drift
