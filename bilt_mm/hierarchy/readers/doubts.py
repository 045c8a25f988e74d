"""Files that can be read in several ways, and advice that has been tried."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bilt_mm.errors import HierarchyError
from bilt_mm.hierarchy.describe import counted, shown_path
from bilt_mm.hierarchy.tree import Hierarchy

Options = Mapping[str, Any]

# Each trial reads the whole file.
_MAX_TRIALS = 16


class Doubt(HierarchyError):
    """A reader cannot go on without the user's word.

    Attributes:
        choices: The options that would settle it, the likeliest first.
        remedy: What else the user could do.
    """

    def __init__(self, message: str, choices: Sequence[Options] = (), remedy: str = "") -> None:
        super().__init__(message)
        self.choices = choices
        self.remedy = remedy


def settle(doubt: Doubt, read: Callable[[Options], Hierarchy]) -> Options:
    """Try each choice, and the choices that it leads to. If they all give one tree, return the first.

    Raises:
        HierarchyError: They differ. The message offers those that give a tree, and shows what each gives.
    """
    working: dict[Hierarchy, Options] = {}
    failures: list[HierarchyError] = []
    waiting = list(doubt.choices)
    for _ in range(_MAX_TRIALS):
        if not waiting:
            break
        choice = waiting.pop(0)
        try:
            working.setdefault(read(choice), choice)
        except Doubt as further:
            followers = [{**choice, **more} for more in further.choices if not more.items() <= choice.items()]
            waiting[:0] = followers
            failures += [] if followers else [HierarchyError(f"{further} {further.remedy}".strip())]
        except HierarchyError as error:
            failures.append(error)
    if len(working) == 1 < len(doubt.choices) and not (failures or waiting or doubt.remedy):
        return next(iter(working.values()))
    if failures and not working:
        raise failures[0] from None
    offers = [f"{typed(choice)} for {_outcome(tree, list(working))}" for tree, choice in working.items()]
    advice = f"Give {', or '.join(offers)}." if offers else ""
    raise HierarchyError(" ".join(filter(None, [str(doubt), advice, doubt.remedy]))) from None


def typed(options: Options) -> str:
    """Lists have no spaces, at which a shell would split them."""
    return " ".join(
        f"{name}=[{','.join(map(repr, value))}]" if isinstance(value, list) else f"{name}={value!r}"
        for name, value in options.items()
    )


def _outcome(tree: Hierarchy, rivals: list[Hierarchy]) -> str:
    """The tree's size, and the first class in which the trees differ."""
    common = range(min(rival.num_classes for rival in rivals))
    leaf = next((leaf for leaf in common if any(rival.path(leaf) != tree.path(leaf) for rival in rivals)), 0)
    return f'{counted(tree.num_classes, "class", "classes")} such as "{shown_path(tree, leaf)}"'
