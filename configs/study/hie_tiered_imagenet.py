_base_ = ["ce_tiered_imagenet.py", "../_base_/methods/hie.py"]

decision_rule = dict(config="study/hie_parents_tiered_imagenet", checkpoint="work_dirs/hie_parents_tiered_imagenet")
