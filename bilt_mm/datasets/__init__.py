"""Data sets, their wrappers and transforms."""

from bilt_mm.datasets.aircraft import AircraftDataset
from bilt_mm.datasets.cifar import CIFAR10Dataset, CIFAR100Dataset
from bilt_mm.datasets.fashion_mnist import FashionMNISTDataset
from bilt_mm.datasets.folders import NestedFolderDataset
from bilt_mm.datasets.held_out import HeldOutSplit
from bilt_mm.datasets.hierarchical import HierarchicalDataset
from bilt_mm.datasets.label_table import LabelTableDataset
from bilt_mm.datasets.loading import LoadPicture
from bilt_mm.datasets.manifest_dataset import ManifestDataset
from bilt_mm.datasets.safeguards import ReadableImages, ReseededWorkers
from bilt_mm.datasets.sampler import ShortEpochSampler
from bilt_mm.datasets.split_lists import INaturalist2019Dataset, TieredImageNetHDataset
from bilt_mm.datasets.transforms import CutBanner, ReflectPad, RelativeResizedCrop

__all__ = [
    "AircraftDataset",
    "CIFAR10Dataset",
    "CIFAR100Dataset",
    "CutBanner",
    "FashionMNISTDataset",
    "HeldOutSplit",
    "HierarchicalDataset",
    "INaturalist2019Dataset",
    "LabelTableDataset",
    "LoadPicture",
    "ManifestDataset",
    "NestedFolderDataset",
    "ReadableImages",
    "ReflectPad",
    "RelativeResizedCrop",
    "ReseededWorkers",
    "ShortEpochSampler",
    "TieredImageNetHDataset",
]
