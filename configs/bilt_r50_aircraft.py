# The paper's recipe for FGVC-Aircraft.
_base_ = [
    "_base_/resnet50.py",
    "_base_/datasets/aircraft.py",
    "_base_/paper_schedule.py",
    "_base_/runtime.py",
]

model = dict(
    head=dict(
        hierarchy=_base_.hierarchy,
        loss=dict(type="AIGDLLoss", alpha=1.0, beta=0.5, epsilon=0.3, gamma=0.7),
    )
)
