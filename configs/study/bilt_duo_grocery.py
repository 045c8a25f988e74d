# BiLT-Duo: BiLT, with HiE's second network, and then the risk. `bilt-mm compare` trains both networks.
_base_ = "bilt_grocery.py"

decision_rule = [
    dict(type="HiERule", config="study/hie_parents_grocery", checkpoint="work_dirs/hie_parents_grocery"),
    dict(type="CRMRule"),
]
