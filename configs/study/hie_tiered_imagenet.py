# HiE with two networks. `bilt-mm compare` trains both; otherwise train hie_parents_tiered_imagenet before testing.
_base_ = "ce_tiered_imagenet.py"

decision_rule = dict(
    type="HiERule", config="study/hie_parents_tiered_imagenet", checkpoint="work_dirs/hie_parents_tiered_imagenet"
)
