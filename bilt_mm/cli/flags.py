"""KEY=VALUE flags, which do not import MMEngine until one is given."""

import argparse
from typing import Any


class KeyValues(argparse.Action):
    """MMEngine's ``DictAction``."""

    def __call__(self, *arguments: Any, **options: Any) -> None:
        from mmengine.config import DictAction

        DictAction(self.option_strings, self.dest)(*arguments, **options)
