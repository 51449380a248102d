"""What the programs share. Each is written for PyTorch, and leaves its numbers in `results`."""

import numpy as np

WORDS = "ada alan edsger grace barbara donald niklaus frances john tony robin leslie".split()  # noqa: SIM905
TEXT = "a node never changes, and a tensor is a name for a node. " * 6


def same_weights(model):
    """The libraries draw different starting weights, so give both the same ones."""
    rng = np.random.default_rng(0)
    for parameter in model.parameters():
        spread = parameter[0].numel() ** -0.5 if parameter.dim() > 1 else 0.3
        parameter.data.copy_(parameter.new_tensor(rng.normal(0, spread, parameter.shape)))
    return model
