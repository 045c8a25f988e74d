"""MkDocs' hooks: the first page is the README, and the commands' page is their own help."""

import argparse
import re
from pathlib import Path
from typing import Any

from bilt_mm.cli import COMMANDS

README = Path(__file__).parents[1] / "README.md"


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Fill in the two pages."""
    if page.file.src_uri == "index.md":
        # Links that leave docs/ lead nowhere on the site.
        return re.sub(r"\[([^]]*)\]\((?!docs/)[^)]*\)", r"\1", README.read_text(encoding="utf-8")).replace(
            "](docs/", "]("
        )
    if page.file.src_uri == "commands.md":
        for name, module in COMMANDS.items():
            module.add_arguments(parser := argparse.ArgumentParser(f"bilt-mm {name}", description=module.__doc__))
            markdown += f"\n## {name}\n\n```text\n{parser.format_help()}```\n"
    return markdown
