# The paper's recipe for iNaturalist 2019, with the loss of the authors' sample command.
_base_ = ["_base_/resnet50.py", "_base_/datasets/inat19.py", "_base_/paper_schedule.py", "_base_/runtime.py"]

model = dict(
    head=dict(
        hierarchy=_base_.hierarchy,
        loss=dict(type="AIGDLLoss", alpha=1.0, beta=0.5, epsilon=0.5, gamma=1.5, detach_in_delta=True),
    )
)
