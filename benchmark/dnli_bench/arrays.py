"""Names for the array types that the whole package shares."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Distributions: TypeAlias = Floats
"""(n, labels); each row sums to 1."""
PerItem: TypeAlias = Floats
"""(n,)."""
