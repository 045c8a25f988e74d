# Cross-entropy, with the leaves ranked by their risk when testing.
_base_ = "ce_inat19.py"

decision_rule = dict(type="CRMRule")
