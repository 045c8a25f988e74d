# The paper's recipe for tieredImageNet-H.
_base_ = [
    "_base_/resnet50.py",
    "_base_/datasets/tiered_imagenet.py",
    "_base_/paper_schedule.py",
    "_base_/runtime.py",
]

model = dict(
    # Self-supervised on PASS, since ImageNet weights have seen these labels. docs/benchmarks.md says how to get them.
    backbone=dict(init_cfg=dict(checkpoint="data/pass_resnet50.pth")),
    head=dict(
        hierarchy=_base_.hierarchy,
        # The authors publish no values for this data set. These are theirs for iNaturalist.
        loss=dict(type="AIGDLLoss", alpha=1.0, beta=0.5, epsilon=0.5, gamma=1.5, detach_in_delta=True),
    ),
)
