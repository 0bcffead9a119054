"""Where the arithmetic of a run is done."""

import torch

from learning.errors import InputError

# A GPU has no cache to stay in, and each operation has a cost of its own.
GPU_BYTES, LARGEST_GPU_COHORT = 256 * 2**20, 100


def choose_device(wanted: str) -> str:
    """For `training.device`."""
    if wanted == "cpu" or not torch.cuda.is_available():
        if wanted == "cuda":
            raise InputError(
                'training.device is "cuda", and PyTorch finds no CUDA device here. Set it to "auto".'
            )
        return "cpu"
    # By default cuDNN may sum in any order, and rounds a convolution's inputs to 10 bits.
    torch.backends.cudnn.deterministic, torch.backends.cudnn.allow_tf32 = True, False
    return "cuda"
