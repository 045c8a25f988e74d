# HiE with two networks. `bilt-mm compare` trains both; otherwise train hie_parents_inat19 before testing.
_base_ = "ce_inat19.py"

decision_rule = dict(type="HiERule", config="study/hie_parents_inat19", checkpoint="work_dirs/hie_parents_inat19")
