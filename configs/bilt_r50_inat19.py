# The paper's recipe for iNaturalist 2019, with the loss of the authors' sample command.
_base_ = "_base_/study_inat19.py"

model = dict(head=dict(loss=dict(type="AIGDLLoss", alpha=1.0, beta=0.5, epsilon=0.5, gamma=1.5, detach_in_delta=True)))
