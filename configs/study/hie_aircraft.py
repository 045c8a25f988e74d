_base_ = ["ce_aircraft.py", "../_base_/methods/hie.py"]

decision_rule = dict(config="study/hie_parents_aircraft", checkpoint="work_dirs/hie_parents_aircraft")
