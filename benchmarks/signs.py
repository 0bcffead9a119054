"""`lenet5` behind a normalisation of each image, since GTSRB's photographs range from night to full sun."""

from torch import nn

from roadfed import build_model


def build(input_shape, outputs):
    return nn.Sequential(
        nn.GroupNorm(1, input_shape[0], affine=False), *build_model("lenet5", input_shape, outputs)
    )
