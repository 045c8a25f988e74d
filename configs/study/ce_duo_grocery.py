# The control for BiLT-Duo: its decision, behind cross-entropy.
_base_ = "ce_grocery.py"

decision_rule = [
    dict(type="HiERule", config="study/hie_parents_grocery", checkpoint="work_dirs/hie_parents_grocery"),
    dict(type="CRMRule"),
]
