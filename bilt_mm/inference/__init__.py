"""Taking a checkpoint into use: predictions on image files, and export to ONNX."""

from bilt_mm.inference.export import export_onnx
from bilt_mm.inference.inferencer import HierarchicalInferencer, load

__all__ = ["HierarchicalInferencer", "export_onnx", "load"]
