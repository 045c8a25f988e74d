# Cross-entropy, with the leaves ranked by their risk when testing.
_base_ = "ce_tiered_imagenet.py"

decision_rule = dict(type="CRMRule")
