"""Rounding a perturbation to whole ticks, without leaving its budget or changing its total.

Rounding each value alone would wipe out a perturbation that is spread thinly. So all are rounded toward zero, and
the budget that this frees is spent a tick at a time, where a tick buys the most.
"""

import numpy as np
from numba import njit

from advbook.core.compiled import compiled

MOST_TICKS = 1e14  # in one window. From 2**53 on, float64 cannot count them one by one.


@compiled()
def whole_ticks(
    wanted: np.ndarray,
    tick: np.ndarray,
    least: np.ndarray,
    most: np.ndarray,
    radius: np.ndarray,
    euclidean: bool,
    balanced: bool,
) -> np.ndarray:
    """Whole numbers near `wanted` `(rows, context)`, from `least` to `most`, and zero wherever that is.

    A tick has the size `tick`. With `euclidean`, each row's L2 norm stays within its `radius`, and with
    `balanced` it sums to zero.
    """
    out = np.zeros_like(wanted)
    for row in range(len(wanted)):
        aim, cost = np.minimum(np.maximum(wanted[row], least[row]), most[row]), tick[row] ** 2 * euclidean
        aim = _nearly_allowed(aim, cost, radius[row], balanced)
        moves, room = np.trunc(aim), radius[row] ** 2 * (1 + 1e-15)
        room -= (cost * moves**2).sum()
        while room < 0 or (balanced and moves.sum() != 0):
            side = np.sign(moves.sum()) if balanced and moves.sum() != 0 else 0.0
            add, price = _next_tick(aim, moves, cost, -side, room) if side else (-1, 0.0)
            if add >= 0:
                moves[add], room = moves[add] - side, room - price
            elif moves.any():
                drop = _spare_tick(aim, moves, least[row], most[row], side)
                room += cost[drop] * (2 * abs(moves[drop]) - 1)
                moves[drop] -= np.sign(moves[drop])
            else:
                break
        while _spend(aim, moves, cost, room, euclidean, balanced):
            room = radius[row] ** 2 * (1 + 1e-15) - (cost * moves**2).sum()
        out[row] = moves
    return out


@njit
def _nearly_allowed(aim: np.ndarray, cost: np.ndarray, radius: float, balanced: bool) -> np.ndarray:
    """Shrink an `aim` that is many ticks out. With fine ticks, float32's rounding alone is millions of them."""
    if balanced and abs(aim.sum()) > len(aim):
        up, down = np.maximum(aim, 0).sum(), np.maximum(-aim, 0).sum()
        heavier = aim * (up - down) > 0
        aim = np.where(heavier, aim * (min(up, down) / max(up, down)), aim)
    size = np.sqrt((cost * aim**2).sum())
    if (size - radius) * np.abs(aim).sum() > size * len(aim):
        aim = aim * (radius / size)
    return aim


@njit
def _next_tick(
    aim: np.ndarray, moves: np.ndarray, cost: np.ndarray, side: float, room: float
) -> tuple[int, float]:
    """Which value short of its aim, on this `side` or on either for 0, best takes a tick, and at what price."""
    best, best_worth, best_price = -1, 0.0, 0.0
    for i in range(len(aim)):
        if abs(aim[i]) > abs(moves[i]) and aim[i] * side >= 0:
            # At a best point the gradient lies along the aim, so this is a tick's gain over its price.
            price = cost[i] * (2 * abs(moves[i]) + 1)
            worth = abs(aim[i]) / (2 * abs(moves[i]) + 1) if cost[i] else abs(aim[i] - moves[i])
            if price <= room and worth > best_worth:
                best, best_worth, best_price = i, worth, price
    return best, best_price


@njit
def _spare_tick(aim: np.ndarray, moves: np.ndarray, least: np.ndarray, most: np.ndarray, side: float) -> int:
    """Which value best gives a tick back. One on its bound wanted to go further, and comes last."""
    worth = np.abs(aim / (2 * np.abs(moves) - 1)) + 2 * ((moves == least) | (moves == most))
    return int(np.where((moves != 0) & (moves * side >= 0), worth, np.inf).argmin())


@njit
def _spend(
    aim: np.ndarray, moves: np.ndarray, cost: np.ndarray, room: float, euclidean: bool, balanced: bool
) -> bool:
    """Add one tick, or for a total one up and one down, and say whether that was possible."""
    if not balanced:
        i = _next_tick(aim, moves, cost, 0.0, room)[0]
        if i < 0 or (not euclidean and abs(aim[i] - moves[i]) < 0.5):
            return False
        moves[i] += np.sign(aim[i])
        return True
    up, price = _next_tick(aim, moves, cost, 1.0, room)
    down = _next_tick(aim, moves, cost, -1.0, room - price)[0]
    if min(up, down) < 0 or (not euclidean and aim[up] - moves[up] + moves[down] - aim[down] < 1):
        return False
    moves[up], moves[down] = moves[up] + 1, moves[down] - 1
    return True
