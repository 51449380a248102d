"""PyTorch's utilities, of which there is `data`."""

from ..spelling import lacking
from . import data as data

__getattr__ = lacking(__name__)
