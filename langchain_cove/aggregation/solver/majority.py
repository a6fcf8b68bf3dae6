"""The majority graph as bit sets: its topological order, or its strongly connected components."""

import numpy as np
from numpy.typing import NDArray

_BITS = 1 << np.arange(63)


def pack_bit_rows(matrix: NDArray[np.bool_]) -> list[int]:
    """Pack each row of the square `matrix` into an integer whose bit b is column b."""
    size = len(matrix)
    if size <= len(_BITS):
        rows: list[int] = matrix.dot(_BITS[:size]).tolist()
        return rows
    packed, width = np.packbits(matrix, axis=1, bitorder="little").tobytes(), (size + 7) // 8
    return [int.from_bytes(packed[start : start + width], "little") for start in range(0, len(packed), width)]


def find_topological_order(beaten: NDArray[np.bool_], preferred: list[int]) -> list[int] | None:
    """Sort topologically, breaking ties by `preferred`. Return None if there is a cycle.

    `beaten[a, b]` is True if b beats a. Takes O(n) set operations if `preferred` is nearly sorted.
    """
    beaten_by = pack_bit_rows(beaten)
    remaining, order, pending_items = -1, [], preferred.copy()
    while pending_items:
        for item in pending_items:
            if not beaten_by[item] & remaining:
                break
        else:
            return None
        remaining ^= 1 << item
        pending_items.remove(item)
        order.append(item)
    return order


def find_components(arcs: NDArray[np.bool_]) -> list[list[int]]:
    """Return the strongly connected components in topological order, breaking ties by the lowest item.

    Some optimal order keeps this sequence (the extended Condorcet criterion; Truchon, 1998). An item's component is
    the set of its ancestors that it reaches. Takes O(n) set operations if the numbering is nearly topological.
    """
    beats, beaten_by = pack_bit_rows(arcs), pack_bit_rows(arcs.T)
    components = []
    pending = [((1 << len(arcs)) - 1, False)]
    while pending:
        items, is_component = pending.pop()
        if is_component:
            components.append(_list_set_bits(items))
            continue
        while items:
            lowest_bit = items & -items
            item = lowest_bit.bit_length() - 1
            if not beaten_by[item] & items:
                components.append([item])
                items ^= lowest_bit
                continue
            ancestors = _find_reachable_items(lowest_bit, beaten_by, items)
            component = _find_reachable_items(lowest_bit, beats, ancestors)
            pending += (items ^ ancestors, False), (component, True)
            items = ancestors ^ component
    return components


def _find_reachable_items(start: int, neighbours: list[int], allowed: int) -> int:
    unseen, frontier = allowed ^ start, start
    while frontier and unseen:
        item = frontier.bit_length() - 1
        new_items = neighbours[item] & unseen
        unseen ^= new_items
        frontier ^= new_items | 1 << item
    return allowed ^ unseen


def _list_set_bits(items: int) -> list[int]:
    members = []
    while items:
        lowest_bit = items & -items
        members.append(lowest_bit.bit_length() - 1)
        items ^= lowest_bit
    return members
