# The paper's recipe for CIFAR-100: WideResNet-28-8 from scratch.
_base_ = "_base_/study_wrn28_cifar100.py"

model = dict(
    head=dict(
        type="LogitsTreeHead",
        activation="leaky_relu",
        # The paper recommends alpha from 0.5 to 3, and beta from 0.5 to 0.75.
        loss=dict(type="AIGDLLoss", alpha=1.0, beta=0.5, epsilon=0.3, gamma=0.3),
    ),
)
