"""A pretrained network's features of picture files."""

from collections.abc import Sequence
from pathlib import Path

import torch
from mmengine.device import get_device
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from bilt_mm.messages import progress, tell
from bilt_mm.models.backbones.timm_features import OWN_WEIGHTS, TimmFeatures, describe_licence, timm_settings
from bilt_mm.photos.decoding import decode

_BATCH_SIZE, _WORKERS = 32, 2


def features_of(files: Sequence[str], backbone: str, image_size: int) -> Tensor:
    """Shape (N, C), in half precision."""
    network = TimmFeatures(backbone, image_size, init_cfg=dict(type="Pretrained", checkpoint=OWN_WEIGHTS))
    tell(describe_licence(backbone))
    network.init_weights()
    device = get_device()
    network.eval().to(device, memory_format=torch.channels_last)
    loader = DataLoader(_Pictures(files, backbone, image_size), _BATCH_SIZE, num_workers=_WORKERS)
    features = []
    with torch.no_grad(), progress("Reading", len(files)) as advance:
        for batch in loader:
            features.append(network(batch.to(device, memory_format=torch.channels_last))[0].half().cpu())
            advance(len(batch))
    return torch.cat(features)


class _Pictures(Dataset[Tensor]):
    def __init__(self, files: Sequence[str], backbone: str, size: int) -> None:
        settings = timm_settings(backbone)
        self.files, self.size = files, size
        self.transform = transforms.Compose(
            [
                transforms.Resize((size, size)),
                transforms.ToTensor(),
                transforms.Normalize(settings.mean, settings.std),
            ]
        )

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Tensor:
        pixels = decode(Path(self.files[index]).read_bytes(), least_side=2 * self.size)
        return self.transform(Image.fromarray(pixels))
