# BiLT with the paper's settings for CIFAR-100. The three switches are spelt out so that they can be varied.
_base_ = "../_base_/study_cifar100.py"

model = dict(
    head=dict(
        type="LogitsTreeHead",
        in_channels=600,
        hierarchy=_base_.hierarchy,
        coarse_levels="chain",
        activation="leaky_relu",
        loss=dict(type="AIGDLLoss", alpha=1.0, beta=0.5, epsilon=0.3, gamma=0.3, use_delta=True, use_smoothing=True),
    )
)
