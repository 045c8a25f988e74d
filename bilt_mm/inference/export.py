"""Writing a checkpoint as ONNX, with its labels and preprocessing beside it."""

import importlib.util
import json
import os
import re
import shutil
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bilt_mm.checkpoints import find_checkpoint
from bilt_mm.engine.brief_output import without_logs
from bilt_mm.engine.predictor import Predictor
from bilt_mm.errors import InputError
from bilt_mm.files import atomic_path, require_new
from bilt_mm.inference.answerer import NOT_CALIBRATED
from bilt_mm.inference.export_graph import INPUT_NAME, AnswerGraph
from bilt_mm.inference.export_json import export_json
from bilt_mm.inference.preprocessing import Preprocessing
from bilt_mm.inference.trained import TrainedModel, load_trained
from bilt_mm.messages import warn
from bilt_mm.photos import decoding

OPSET = 18
_PACKAGES = ("onnx", "onnxscript", "onnxruntime")
# Larger than any usual crop, and unlike in shape, so that they show which sides the pipeline fixes.
_PROBE_SIZES = ((900, 1200), (1300, 1000))
_FREE_SIDE = 224
_LARGEST_FILE = 2**31
_TOLERANCE = 1e-3


def export_onnx(
    checkpoint: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    confidence: float | None = None,
    target_accuracy: float | None = None,
    delta: float | None = None,
) -> tuple[Path, Path]:
    """Write the model as ONNX, once ONNX Runtime has been seen to agree with it, and a JSON of the same name.

    ``NAME_decoding.py``, beside them, is the decoder that training and prediction use.

    Args:
        checkpoint: A checkpoint, or a work_dir for its best or else its last one.
        out: The ONNX file; by default the checkpoint's name with ``.onnx``. None of the files may exist.

    Other arguments as for :class:`HierarchicalInferencer`.

    Returns:
        The paths of the ONNX and the JSON file.
    """
    missing = [name for name in _PACKAGES if importlib.util.find_spec(name) is None]
    if missing:
        raise InputError(
            f'Export needs {", ".join(missing)}. Run `pip install ".[export]"` in the source of bilt_mm, or '
            f"`pip install {' '.join(_PACKAGES)}`."
        )
    if torch.__version__ < (2, 7):  # type: ignore[operator]
        raise InputError(f"Export needs PyTorch 2.7 or later, and this is {torch.__version__}.")
    checkpoint = find_checkpoint(checkpoint)
    model_file = Path(out) if out else Path(checkpoint).with_suffix(".onnx")
    if model_file.suffix.lower() != ".onnx":
        raise InputError(f"{model_file} must end in .onnx.")
    model_file, manifest_file = require_new(model_file), require_new(model_file.with_suffix(".json"))
    decoder_file = require_new(decoder_beside(model_file))

    trained = load_trained(checkpoint, config, confidence=confidence, target_accuracy=target_accuracy, delta=delta)
    if trained.post_processor is None:
        warn(NOT_CALIBRATED)
    graph, shape = AnswerGraph(trained), _input_shape(trained.preprocessing)
    content = _serialised(graph, shape)
    _verify(content, trained, shape)
    description = json.dumps(export_json(trained, shape, graph.output_names), indent=1, default=str)
    with (
        atomic_path(model_file) as model_path,
        atomic_path(manifest_file) as manifest_path,
        atomic_path(decoder_file) as decoder_path,
    ):
        shutil.copyfile(decoding.__file__, decoder_path)
        model_path.write_bytes(content)
        manifest_path.write_text(description + "\n")
        require_new(decoder_file)
        return require_new(model_file), require_new(manifest_file)


def decoder_beside(model_file: Path) -> Path:
    """Where an export's decoder goes, under a name that Python can import."""
    return model_file.with_name(re.sub(r"\W|^(?=\d)", "_", model_file.stem) + "_decoding.py")


def _input_shape(preprocessing: Preprocessing) -> list[int | None]:
    """(N, C, H, W), with None for each size that is free."""
    first, second = (preprocessing(np.zeros((*size, 3), np.uint8))["inputs"].shape for size in _PROBE_SIZES)
    return [None, *(one if one == other else None for one, other in zip(first, second, strict=True))]


def _noise(batch_size: int, shape: list[int | None]) -> Tensor:
    sizes = [size or _FREE_SIDE for size in shape[1:]]
    return 255 * torch.rand(batch_size, *sizes, generator=torch.Generator().manual_seed(0))


def _serialised(graph: AnswerGraph, shape: list[int | None]) -> bytes:
    if sum(tensor.nbytes for tensor in graph.parameters()) >= _LARGEST_FILE:
        raise InputError("The model's weights take 2 GB or more, which one ONNX file cannot hold.")
    free = {axis: name for axis, name in enumerate(("batch", "", "height", "width")) if shape[axis] is None}
    # The exporter talks of its own internals, which a user can do nothing about.
    try:
        with without_logs(), torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                graph,
                # A batch of one would be taken for a constant.
                (_noise(2, shape),),
                input_names=[INPUT_NAME],
                output_names=graph.output_names,
                dynamic_shapes=(free,),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"PyTorch cannot export this model: {reason}") from error
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        # Stack traces, with the paths of the machine that exported.
        del node.metadata_props[:]
    return model.SerializeToString()


@torch.no_grad()
def _verify(content: bytes, trained: TrainedModel, shape: list[int | None]) -> None:
    """Compare with what prediction gives, which need not be the softmax of the model's ``forward``."""
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    for batch_size in (1, 3):
        images = _noise(batch_size, shape)
        expected = trained.reader(Predictor(trained.classifier).test_step({"inputs": images})).logits.softmax(dim=1)
        try:
            (probabilities,) = session.run(["probabilities"], {INPUT_NAME: images.numpy()})
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise InputError(f"The exported model fails on a batch of {batch_size}: {error}") from error
        gap = np.abs(probabilities - expected.numpy()).max()
        if not gap <= _TOLERANCE:
            raise InputError(f"The exported model's probabilities are {gap:.2g} off, so nothing is written.")
