"""One copy of each weight, however many sizes, parts and traces use it."""

import weakref

from torch import Tensor

from braid import _core
from braid._libraries import snapshot


class Weight:
    def __init__(self, array: _core.Array) -> None:
        self.array = _core.as_weight(array)


LIVING: weakref.WeakValueDictionary[object, Weight] = weakref.WeakValueDictionary()


def weight_of(tensor: Tensor) -> Weight:
    """With the values that it has now. They are compared, as PyTorch does not count every write."""
    array = snapshot(tensor)
    place = tensor.device, tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
    weight = LIVING.get(place)
    if weight is None or weight.array != array:
        weight = LIVING[place] = Weight(array)
    return weight
