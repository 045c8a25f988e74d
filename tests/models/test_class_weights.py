"""A stock loss's ``class_weight`` counts as it does in the stock loss."""

import pytest
import torch
from mmengine.hooks import Hook
from mmpretrain.models import CrossEntropyLoss
from mmpretrain.registry import MODELS
from projects import HEADS, HUES, PATHS, config, train, write_images

import bilt_mm
from bilt_mm import Hierarchy, LogitsTreeHead
from bilt_mm.apis import build_runner
from bilt_mm.errors import InputError

TREE = Hierarchy.from_paths([("a", "b", "1"), ("a", "b", "2"), ("a", "3"), ("4",), ("c", "5"), ("c", "6")])
WEIGHTS = [0.5, 2.0, 0.0, 3.0, 1.0, 7.0]
# The folders sort as "1", "10", "2", "3", and the tree has "1", "2", "10", "3".
BY_FOLDER = {"1": 1.0, "10": 2.0, "2": 5.0, "3": 0.5}


def head_with(class_weight, **options):
    torch.manual_seed(0)
    return LogitsTreeHead(5, TREE, loss=dict(type="CrossEntropyLoss", class_weight=class_weight), **options).double()


def by_level(losses):
    return torch.stack([value for name, value in losses.items() if name.startswith("loss")])


def each_images_loss(head, features, targets):
    """Shape (B, levels). In evaluation mode an image's loss does not depend on the others."""
    return torch.stack([by_level(head.loss(x[None], y[None])) for x, y in zip(features, targets, strict=True)])


@pytest.mark.parametrize("form", [{}, dict(delta_rank=1, hidden_width=2)], ids=["exact", "compact"])
@pytest.mark.parametrize(
    ("class_weight", "expected"),
    [
        (WEIGHTS, dict(zip("123456", WEIGHTS, strict=True)) | {"a": 2.5 / 3, "c": 4.0}),
        ({"2": 4, "a": 2, "c > 6": 3}, {"1": 2, "2": 4, "3": 2, "4": 1, "5": 1, "6": 3, "a": 2, "b": 3, "c": 2}),
    ],
    ids=["list", "by name"],
)
def test_an_image_counts_as_often_as_its_weight_says_at_every_level(class_weight, expected, form):
    head, plain = head_with(class_weight, **form).eval(), head_with(None, **form).eval()
    labels, weights = torch.tensor([TREE.node(name) for name in expected]), torch.tensor([*expected.values()]).double()
    features = torch.randn(len(labels), 5, dtype=torch.float64)
    weighted = weights[:, None] * each_images_loss(plain, features, labels)
    torch.testing.assert_close(by_level(head.loss(features, labels)), weighted.mean(dim=0))

    one_hot, partners = torch.eye(TREE.num_nodes).double(), labels.flip(0)
    mixed = 0.7 * weighted + 0.3 * weights.flip(0)[:, None] * each_images_loss(plain, features, partners)
    targets = 0.7 * one_hot[labels] + 0.3 * one_hot[partners]
    torch.testing.assert_close(by_level(head.loss(features, targets)), mixed.mean(dim=0))


def test_both_terms_of_the_leaves_are_the_stock_losses():
    options = dict(type="AIGDLLoss", class_weight=WEIGHTS, use_smoothing=False)
    head = LogitsTreeHead(5, TREE, loss=options, coarse_levels="none", cal_acc=True)
    features, labels = torch.randn(20, 5), torch.arange(20) % 6
    stock, logits, losses = CrossEntropyLoss(class_weight=WEIGHTS), head(features), head.loss(features, labels)
    torch.testing.assert_close(losses["loss_level_3"], stock(logits, labels) + stock(head.rank(logits)[1], labels))
    assert float(losses["accuracy_top-1"]) == pytest.approx(100 * float((logits.argmax(1) == labels).float().mean()))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("weights")
    write_images(root / "train", HUES, count=2)
    return root


def weighted_config(root, work_dir, wrapper=None, **loss):
    head = dict(HEADS["exact"], loss=dict(type="CrossEntropyLoss", **loss))
    cfg = config(root, dict(paths=PATHS), head, epochs=1, work_dir=str(work_dir))
    if wrapper is not None:
        cfg.train_dataloader.dataset = dict(type="HierarchicalDataset", dataset=cfg.train_dataloader.dataset, **wrapper)
    return cfg


class WeightsByFolder(Hook):
    """Divides each training image's loss by its loss without weights."""

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        head, plain, features = runner.model.head.eval(), MODELS.build(HEADS["exact"]).eval(), torch.randn(1, 8)
        plain.load_state_dict(head.state_dict())
        self.found = {}
        for sample in data_batch["data_samples"]:
            weighted, unweighted = (sum(each.loss(features, [sample]).values()).item() for each in (head, plain))
            self.found[sample.img_path.split("/")[-2]] = weighted / unweighted


@pytest.mark.parametrize(
    ("class_weight", "wrapper"), [(list(BY_FOLDER.values()), None), (BY_FOLDER, None), (BY_FOLDER, {})], ids=str
)
def test_in_a_run_each_folder_gets_its_own_weight(root, tmp_path, class_weight, wrapper):
    runner = build_runner(weighted_config(root, tmp_path, wrapper, class_weight=class_weight))
    runner.register_hook(hook := WeightsByFolder())
    runner.train()
    assert hook.found == pytest.approx(BY_FOLDER, rel=1e-5)


@pytest.mark.parametrize(
    ("loss", "wrapper", "message"),
    [
        (dict(class_weight=[1, 2, 3]), None, "3 weights, for 4 classes. Give the weights by name"),
        (dict(class_weight=[1, 2, 3, 4]), {}, "they differ. Give the weights by name"),
        (dict(class_weight=[1, 2, 3, 4]), dict(class_map={"10": "3", "3": "3"}), "merged into 3 differ"),
        (dict(class_weight=[1, 2, -3, 4]), None, "0 or more, not -3"),
        (dict(class_weight={"heron": 2}), None, "heron"),
        (dict(use_sigmoid=True, pos_weight=[1, 2, 3, 4]), None, "Set use_sigmoid=False"),
    ],
)
def test_weights_that_cannot_be_right_stop_the_training(root, tmp_path, loss, wrapper, message):
    with pytest.raises(InputError, match=message):
        train(weighted_config(root, tmp_path, wrapper, **loss))


def test_a_checkpoint_predicts_whatever_weights_its_config_has(root, tmp_path):
    checkpoint = train(weighted_config(root, tmp_path, class_weight=[1.25, 2, 3, 4]))
    stored = torch.load(checkpoint, weights_only=True)
    stored["meta"]["cfg"] = stored["meta"]["cfg"].replace("1.25,", "")
    torch.save(stored, tmp_path / "three_weights.pth")
    before, after = (bilt_mm.load(file)(root / "train")[0] for file in (checkpoint, tmp_path / "three_weights.pth"))
    assert after["pred_scores"].tolist() == before["pred_scores"].tolist()


@pytest.mark.parametrize("name", [name for name in HEADS if name not in ("flat", "exact", "compact")])
def test_the_other_heads_refuse_them_with_the_remedy(name):
    loss = {"type": "CrossEntropyLoss", **HEADS[name].get("loss", {}), "class_weight": [1, 2, 3, 4]}
    with pytest.raises(InputError, match=r"_delete_=True.* Only LogitsTreeHead takes over"):
        MODELS.build(HEADS[name] | {"loss": loss})
