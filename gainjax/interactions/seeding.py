"""Starting the units on the sets that the search found, and no two units on the same set."""

from collections.abc import Sequence

import numpy as np

from gainjax.interactions.codes import FieldSet
from gainjax.interactions.search import Found
from gainjax.layers.gates import Gates

SEEDED_LOGIT = 2.5  # the others are drawn from (0, 1): out of the noise's reach, but within the gradient's
DRAWS = 16


def allot(found: Sequence[FieldSet], orders: Sequence[int]) -> dict[int, FieldSet]:
    """Sets by unit. Each set in turn takes a unit of the lowest order that can hold it.

    Units still free then go to the sets left over, unless one of those lies within a set that has its unit.
    """
    free = sorted(range(len(orders)), key=orders.__getitem__)
    allotted: dict[int, FieldSet] = {}
    for closest_only in (True, False):
        for fields in found:
            fitting = [unit for unit in free if orders[unit] >= len(fields)]
            if not fitting:
                continue
            if closest_only:
                is_due = orders[fitting[0]] == min(order for order in orders if order >= len(fields))
            else:
                is_due = not any({*fields} <= {*other} for other in allotted.values())
            if is_due:
                allotted[fitting[0]] = fields
                free.remove(fitting[0])
    return allotted


def starting_logits(gates: Gates, allotted: dict[int, FieldSet], seed: int) -> np.ndarray:
    """[units, m]. A unit is drawn again while it opens no gate, or the same gates as another."""
    draws = np.random.default_rng(seed).random((DRAWS, len(gates.orders), gates.fields), np.float32)
    for unit, fields in allotted.items():
        draws[:, unit, fields] = SEEDED_LOGIT
    opened = compute_open_gates(gates, draws)
    taken, logits = {np.zeros_like(opened[0, 0]).tobytes()}, draws[0].copy()
    for unit in sorted(range(len(logits)), key=lambda unit: unit not in allotted):
        draw = next((draw for draw in range(DRAWS) if opened[draw, unit].tobytes() not in taken), 0)
        taken.add(opened[draw, unit].tobytes())
        logits[unit] = draws[draw, unit]
    return logits


def compute_open_gates(gates: Gates, logits: np.ndarray) -> np.ndarray:
    """Returns `Selection.hard` of `gates` for `logits` [..., units, m]. In NumPy, to save a compilation at start-up."""
    ranks = np.argsort(np.argsort(-logits, kind="stable"))
    soft_gates = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    return (ranks < np.array(gates.orders)[:, None]) & (soft_gates > gates.threshold)


def without_lower_orders(found: Sequence[Found]) -> list[Found]:
    """The sets of three or more fields within which no other was found.

    Embeddings learn a product through its lower orders. With none, zero is a flat spot that L2 holds them in.
    """
    return [
        item for item in found if len(item.fields) > 2 and not any({*other.fields} < {*item.fields} for other in found)
    ]
