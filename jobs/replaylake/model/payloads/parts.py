"""Many parts in a few large buffers, so that none needs an object of its own."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Numbers = NDArray[np.int64]


class Parts:
    """They are numbered through all the arrays."""

    def __init__(self, arrays: Sequence[pa.Array]) -> None:
        self._arrays, self._all = arrays, pa.chunked_array(arrays)
        self.starts = np.cumsum([0, *map(len, arrays)])
        self.sizes: Numbers = pc.binary_length(self._all).to_numpy()

    def __getitem__(self, number: int) -> bytes:
        return bytes(self._all[number].as_py())

    def take(self, numbers: Numbers) -> pa.Array:
        """Arrow's own `take` would first copy all the arrays into one."""
        homes = np.searchsorted(self.starts, numbers, "right") - 1
        taken = [
            self._arrays[home].take(numbers[homes == home] - self.starts[home])
            for home in np.unique(homes).tolist() or [0]
        ]
        if len(taken) == 1:
            return taken[0]
        return pa.concat_arrays(taken).take(np.argsort(np.argsort(homes, stable=True)))

    def first_copies(self, numbers: NDArray[np.int32], hashes: pa.Array) -> NDArray[np.int32]:
        """The same numbers, but one for all equal parts. `hashes` has one for each part."""
        is_used = np.zeros(len(self.sizes), bool)
        is_used[numbers] = True
        used = np.flatnonzero(is_used)
        of_used = hashes.take(used)
        firsts = used[pc.index_in(of_used, of_used).to_numpy()]
        renumbered = np.arange(len(self.sizes), dtype=np.int32)
        for copy, first in np.column_stack((used, firsts))[used != firsts].tolist():
            if self._all[copy] == self._all[first]:
                renumbered[copy] = first
        return renumbered[numbers]
