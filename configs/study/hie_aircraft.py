# HiE with two networks. `bilt-mm compare` trains both; otherwise train hie_parents_aircraft before testing.
_base_ = "ce_aircraft.py"

decision_rule = dict(type="HiERule", config="study/hie_parents_aircraft", checkpoint="work_dirs/hie_parents_aircraft")
