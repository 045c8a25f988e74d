"""A test's results as one offline page. Jinja2 and matplotlib are imported only to write one."""

from bilt_mm.report.collecting import add_report

__all__ = ["add_report"]
