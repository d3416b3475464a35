"""The type of a NumPy array. Docstrings give each one's shape."""

from typing import Any

import numpy.typing as npt

Array = npt.NDArray[Any]
