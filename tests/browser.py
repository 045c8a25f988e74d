"""Opening a page in a real browser."""

import json
import os
import re
import shlex
import shutil
import subprocess
from urllib.parse import unquote

import pytest

needs_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")


def probed(folder, probe):
    """Open the text ``probe`` as a page in ``folder``. It writes ``FOUND <quoted JSON>``, which is returned."""
    (folder / "probe.html").write_text(probe)
    flags = shlex.split(
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --allow-file-access-from-files "
        "--virtual-time-budget=20000 --dump-dom"
    )
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = ["chromium", *flags, f"--user-data-dir={folder / 'profile'}", (folder / "probe.html").as_uri()]
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return json.loads(unquote(re.search(r"FOUND (%[^<\s]+)", output)[1]))
