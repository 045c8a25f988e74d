# Cross-entropy, with the leaves ranked by their risk when testing.
_base_ = "ce_grocery.py"

decision_rule = dict(type="CRMRule")
