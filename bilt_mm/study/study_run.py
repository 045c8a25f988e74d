"""A study from start to end."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config

from bilt_mm.study.output import claim_folder, write_study
from bilt_mm.study.plan import Variant
from bilt_mm.study.pool import finish_runs
from bilt_mm.study.results import Result
from bilt_mm.study.run import Run
from bilt_mm.study.tables import markdown_table


def conduct(
    variants: Sequence[Variant],
    seeds: Sequence[int],
    split: str,
    work_dir: Path,
    out: Path,
    jobs: int,
    load: Callable[[str], Config],
) -> str:
    """Finish every variant with every seed, keeping ``out`` up to date. Returns the table as Markdown."""
    pairs = [(variant, seed) for seed in seeds for variant in variants]
    trees: dict[str, Any] = {}
    runs = [Run.plan(variant.cfg, seed, split, work_dir, load, trees) for variant, seed in pairs]
    claim_folder(out)

    def result(index: int) -> Result:
        (variant, seed), run = pairs[index], runs[index]
        training = run.training.folder.parent.name
        return Result(variant.label, variant.name, dict(variant.options), seed, training, **run.finish())

    def in_table_order() -> list[Result]:
        return [results[index] for index in sorted(results, key=lambda index: (index % len(variants), index))]

    results = {index: result(index) for index, run in enumerate(runs) if run.is_done}
    left = [index for index in range(len(runs)) if index not in results]
    print(f"{len(results)} of {len(runs)} runs are done. Their logs are under {work_dir}.", flush=True)
    if not left:
        write_study(out, in_table_order(), split)
    for position in finish_runs([runs[index] for index in left], jobs):
        results[left[position]] = new = result(left[position])
        figures = f"top-1 {new.figures['accuracy']:.2f}, severity {new.figures['mistake_severity']:.3f}"
        print(f"[{len(results)}/{len(runs)}] {new.label}, seed {new.seed}: {figures} on {split}", flush=True)
        write_study(out, in_table_order(), split)
    return markdown_table(in_table_order())
