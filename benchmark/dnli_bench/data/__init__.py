"""Tasks and their votes: the built-in ones, users' gold, and task files. These array types are shared by all code."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Bools: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Distributions: TypeAlias = Floats
"""An array of shape (n, labels), each of whose rows sums to 1."""
PerItem: TypeAlias = Floats
"""An array of shape (n,), with one value for each item."""
