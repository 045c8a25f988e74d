"""Rendering a report's contents as HTML."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np
from matplotlib.colors import LinearSegmentedColormap, to_hex

from bilt_mm.report.charts import reliability_chart, specificity_chart
from bilt_mm.report.heat_maps import confusion_map, delta_map
from bilt_mm.version import __version__

_SEVERITY = LinearSegmentedColormap.from_list("severity", ["#f7e3b5", "#eda55d", "#c4502f", "#6b1d2a"])
_LABEL_COLUMNS = 22
_LONGEST_NAME = 120


def templates(package: str) -> jinja2.Environment:
    """Those in a package's ``templates`` folder, and the report's theme. They escape all text."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(own) for own in (package, "bilt_mm.report")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(count="{:,}".format)
    return environment


def render_page(data: dict[str, Any], pictures: Sequence[str | None]) -> str:
    """The page, after its opening tags. ``pictures`` has a URI or None for each of the worst mistakes."""
    environment = templates("bilt_mm.report")
    environment.filters.update(
        percent="{:.1%}".format,
        name=lambda name: _clipped(name, _LONGEST_NAME),
        label=lambda name: _clipped(name, _LABEL_COLUMNS),
        columns=_columns,
        level=lambda name: name.replace("level_", "level "),
        basename=os.path.basename,
    )
    children = defaultdict(list)
    for node in data["tree"]["nodes"]:
        children[node["parent"]].append(node)
    fallback, delta = data["fallback"], data["delta"]
    return environment.get_template("page.html.jinja").render(
        data,
        version=__version__,
        pictures=pictures,
        children=children,
        severities=[
            {"fill": to_hex(_SEVERITY(shade)), "ink": "#fff" if shade > 0.5 else "#1d2733"}
            for shade in np.linspace(0, 1, len(data["levels"]))
        ],
        confusion_maps=[confusion_map(matrix) for matrix in data["confusion"]],
        delta_map=delta and delta_map(delta),
        specificity_chart=fallback and specificity_chart(fallback, data["run"]["goal"]),
        reliability_chart=fallback and reliability_chart(fallback),
    )


def _columns(text: str) -> int:
    """The width in Latin letters, of which a CJK character takes two."""
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def _clipped(text: str, columns: int) -> str:
    if _columns(text) <= columns:
        return text
    text = text[: columns - 1]
    while _columns(text) >= columns:
        text = text[:-1]
    return text + "…"
