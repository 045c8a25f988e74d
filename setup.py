"""Ship the top-level ``configs/`` folder inside the wheel, as ``bilt_mm/configs``."""

from setuptools import find_namespace_packages, setup

config_folders = find_namespace_packages("configs", exclude=["*__pycache__"])

setup(
    packages=[
        *find_namespace_packages(include=["bilt_mm", "bilt_mm.*"], exclude=["*__pycache__"]),
        "bilt_mm.configs",
        *(f"bilt_mm.configs.{folder}" for folder in config_folders),
    ],
    package_dir={"bilt_mm.configs": "configs"},
    package_data={"": ["*.gz", "*.txt", "*.jinja", "*.css", "*.js", "py.typed"]},
)
