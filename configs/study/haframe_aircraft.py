_base_ = ["../_base_/study_aircraft.py", "../_base_/methods/haframe.py"]

model = dict(neck=None, head=dict(_base_.pop("head"), in_channels=_base_.model.neck.in_channels, alpha=0.5, gamma=1.0))
