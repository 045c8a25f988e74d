"""Collecting a report during a test."""

import importlib.util
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mmengine.runner import Runner

from bilt_mm.calibration.stored import Calibration
from bilt_mm.engine import HierarchyHook
from bilt_mm.engine.fallback_setup import uses_tta
from bilt_mm.engine.lookup import unwrap
from bilt_mm.engine.terminal import say
from bilt_mm.errors import InputError
from bilt_mm.evaluation import LCAMetric
from bilt_mm.evaluation.tree_metric import Samples, TreeMetric
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.hierarchy.labels import Labels
from bilt_mm.models.fallback import calibration_of
from bilt_mm.report.contents import report_contents
from bilt_mm.report.folder import PAGE, prepare_folder, write_files
from bilt_mm.report.outcomes import Answer, Outcome, Outcomes, Source
from bilt_mm.report.pictures import Pictures


def add_report(runner: Runner, directory: str | os.PathLike[str]) -> Path:
    """Make ``runner.test()`` write a report into ``directory``, and return the path of its page.

    An earlier report there is replaced. Any other file in the way is an error, raised before the test.
    """
    folder = _prepared(directory)
    HierarchyHook.install(runner)
    runner.test_evaluator.metrics.append(ReportMetric(runner, folder))
    return folder / PAGE


def _prepared(directory: str | os.PathLike[str]) -> Path:
    missing = [name for name in ("jinja2", "matplotlib") if importlib.util.find_spec(name) is None]
    if missing:
        raise InputError(
            f'A report needs {" and ".join(missing)}. Run `pip install ".[report]"` in a clone of bilt_mm, '
            f"or `pip install {' '.join(missing)}`."
        )
    folder = Path(directory)
    prepare_folder(folder)
    return folder


class _Report(TreeMetric):
    """Keeps an :class:`Outcome` of each image, and writes the report on the first rank. It logs no figure."""

    default_prefix = "report"

    def __init__(self, folder: Path, topk: Sequence[int]) -> None:
        super().__init__()
        self.folder, self.topk = folder, topk

    def bind(self, tree: Hierarchy | None, labels: Labels, outputs: Labels, outputs_are_certain: bool) -> None:
        if (tree or labels.tree) is None:
            raise InputError(
                "A report needs a tree, and neither the config nor the checkpoint has one. Add "
                'test_evaluator = dict(type="LCAMetric", hierarchy=...) to the config.'
            )
        super().bind(tree or labels.tree, labels, outputs, outputs_are_certain)

    def process(self, data_batch: Any, data_samples: Samples) -> None:
        truths, ranked = self.true_nodes(data_samples), self.ranked_leaves(data_samples, max(self.topk))
        scores = self.leaf_scores(data_samples, "pred_score")
        probabilities = scores.gather(1, ranked[:, :1].to(scores.device))[:, 0].nan_to_num(0, 0, 0)
        columns = (column.tolist() for column in (truths, ranked, probabilities, scores.argmax(dim=1)))
        answers, sources = map(_answer, data_samples), map(_source, data_samples)
        unseen = [sample.get("gt_unseen") for sample in data_samples]
        self.results.extend(zip(*columns, answers, sources, unseen, strict=True))

    def write(
        self,
        results: list[tuple[Any, ...]],
        run: dict[str, Any],
        calibration: Calibration | None,
        head: Any,
        picture_of: Callable[[int, Source], str | None],
    ) -> None:
        """Write both files. ``picture_of`` gives the URI of an image, from its place in the test and its source."""
        from bilt_mm.report.page import render_page  # it imports Jinja2 and matplotlib

        rows = [
            Outcome._make([*scored, answer and Answer(*answer), Source(*source), unseen])
            for *scored, answer, source, unseen in results
        ]
        places = [place for place, row in enumerate(rows) if row.unseen is None]
        if not places:
            raise InputError("There is nothing to report: the test set is empty, or has no image of a known class.")
        post = calibration.post_processor if calibration else None
        outcomes = Outcomes(self.hierarchy, [rows[place] for place in places])
        data = {
            "run": run | {"post_processor": post and type(post).__name__, "goal": post and post.goal},
            **report_contents(outcomes, self.topk, head, self.class_sizes, rows),
            "unseen_share": post and post.unseen,
        }
        for worst in data["worst"]:
            worst["index"] = places[worst["index"]]
        shown = [picture_of(worst["index"], rows[worst["index"]].source) for worst in data["worst"]]
        write_files(self.folder, render_page(data, shown), data)
        say(f"The report is {self.folder / PAGE}.")


class ReportMetric(_Report):
    """The report of a Runner's test."""

    def __init__(self, runner: Runner, folder: Path) -> None:
        logged = [metric for metric in runner.test_evaluator.metrics if isinstance(metric, LCAMetric)]
        super().__init__(folder, (logged[0] if logged else LCAMetric()).topk)
        self.runner = runner

    def compute_metrics(self, results: list[tuple[Any, ...]]) -> dict[str, float]:
        runner, classifier = self.runner, unwrap(self.runner.model)
        head = getattr(classifier, "head", None)
        file = Path(runner.cfg.filename or "")
        run = {
            # As `fit` names it, only its folder tells it from others.
            "config": file.resolve().parent.name if file.name == "config.py" else file.stem,
            "checkpoint": Path(runner.cfg.get("load_from") or "").name,
            "head": type(classifier if head is None else head).__name__,
            "tta": uses_tta(runner.model),
        }
        pictures = Pictures(runner.test_dataloader.dataset, classifier)
        self.write(results, run, calibration_of(classifier), head, pictures.inline)
        return {}


class SavedLogitsReport(_Report):
    """The report of a test of saved logits. It shows the pictures that their rows name, where those are files."""

    def __init__(self, folder: Path, title: str, calibration: Calibration) -> None:
        super().__init__(_prepared(folder), (1, 5))
        self.title, self.calibration = title, calibration

    def compute_metrics(self, results: list[tuple[Any, ...]]) -> dict[str, float]:
        def picture_of(index: int, source: Source) -> str | None:
            return Pictures(None, None).inline(index, source) if os.path.isfile(source.path or "") else None

        run = {"config": self.title, "checkpoint": "", "head": "saved logits", "tta": False}
        self.write(results, run, self.calibration, None, picture_of)
        return {}


def _answer(sample: Any) -> tuple[Any, ...] | None:
    # Plain tuples, since MMEngine rebuilds each tuple in the results from one iterable.
    if "pred_node" not in sample:
        return None
    start = sample["pred_step_nodes"][0], sample["pred_step_confidences"][0]
    curve = sample["pred_curve_nodes"].tolist(), sample["pred_curve_cautions"].tolist()
    return sample["pred_node"], sample["pred_confidence"], *start, *curve


def _source(sample: Any) -> tuple[Any, ...]:
    path, index = sample.get("img_path"), sample.get("sample_idx")
    return str(path) if path else None, None if index is None else int(index), int(sample["gt_label"])
