"""The search's results in the cache. It takes seconds, and runs that differ in other settings repeat it."""

import hashlib
import inspect
from pathlib import Path

import numpy as np

from gainjax import storage
from gainjax.interactions.search import Found, search


def remembered_search(
    codes: np.ndarray, labels: np.ndarray, weights: np.ndarray, highest_order: int, seed: int
) -> list[Found]:
    """As `search`. The key holds the arguments and the search's own code."""
    key = hashlib.sha256(Path(inspect.getfile(search)).read_bytes() + repr((codes.shape, highest_order, seed)).encode())
    for array in (codes, labels, weights):
        key.update(np.ascontiguousarray(array).data)

    def build(folder: Path) -> None:
        found = search(codes, labels, weights, highest_order, seed)
        numbers = {f"{at}/{field}": own for at, item in enumerate(found) for field, own in item.product.items()}
        np.savez(folder / "found.npz", allow_pickle=False, gains=[item.gain for item in found], **numbers)

    folder = storage.build_once(storage.cache_folder() / "searches" / key.hexdigest()[:24], build)
    with np.load(folder / "found.npz") as stored:
        found = [Found({}, float(gain)) for gain in stored["gains"]]
        for name in stored.files:
            if "/" in name:
                at, field = map(int, name.split("/"))
                found[at].product[field] = stored[name]
    return found
