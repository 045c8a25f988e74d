# BiLT with the paper's settings for Aircraft. The three switches are spelt out so that they can be varied.
head = dict(
    type="LogitsTreeHead",
    coarse_levels="chain",
    loss=dict(type="AIGDLLoss", alpha=1.0, beta=0.5, epsilon=0.3, gamma=0.7, use_delta=True, use_smoothing=True),
)
