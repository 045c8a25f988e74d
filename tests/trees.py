"""Random trees, and the plain definitions that the fast code is checked against."""

import random

from bilt_mm import Hierarchy


def random_paths(seed, leaves=12, depth=4):
    """Ragged paths, with single children and names that recur under different parents."""
    rng = random.Random(seed)
    return [(*rng.choices("abc", k=rng.randrange(depth)), f"leaf{index}") for index in range(leaves)]


def random_tree(seed, leaves=12, depth=4):
    return Hierarchy.from_paths(random_paths(seed, leaves, depth))


def level_classes(paths, level):
    """The paths cut at a level, in order of first appearance."""
    return list(dict.fromkeys(path[:level] for path in paths))


def plain_distance(first, second, level):
    """level - depth(lca), and 0 from a node to itself."""
    if first == second:
        return 0
    common = 0
    while first[common] == second[common]:
        common += 1
    return level - common
