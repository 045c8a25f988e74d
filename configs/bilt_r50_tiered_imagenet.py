# The paper's recipe for tieredImageNet-H.
_base_ = "_base_/study_tiered_imagenet.py"

# The authors publish no values for this data set. These are theirs for iNaturalist.
model = dict(head=dict(loss=dict(type="AIGDLLoss", alpha=1.0, beta=0.5, epsilon=0.5, gamma=1.5, detach_in_delta=True)))
