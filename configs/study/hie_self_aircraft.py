# HiE with one network.
_base_ = "ce_aircraft.py"

decision_rule = dict(type="HiESelfRule")
