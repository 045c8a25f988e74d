_base_ = ["ce_inat19.py", "../_base_/methods/hie.py"]

decision_rule = dict(config="study/hie_parents_inat19", checkpoint="work_dirs/hie_parents_inat19")
