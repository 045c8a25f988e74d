# The paper's recipe for FGVC-Aircraft.
_base_ = "_base_/study_aircraft.py"

model = dict(head=dict(loss=dict(type="AIGDLLoss", alpha=1.0, beta=0.5, epsilon=0.3, gamma=0.7)))
