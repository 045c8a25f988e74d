_base_ = ["bilt_aircraft.py", "../_base_/methods/duo.py"]

_base_.decision_rule[0].update(config="study/hie_parents_aircraft", checkpoint="work_dirs/hie_parents_aircraft")
