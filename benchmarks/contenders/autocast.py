"""PyTorch with its products in bfloat16."""

from functools import partial

from . import pytorch

trainer = partial(pytorch.trainer, autocast=True)
