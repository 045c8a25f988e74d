# HAF, with its margin on levels 5 to 11.
_base_ = "../bilt_r50_tiered_imagenet.py"

model = dict(
    head=dict(
        _delete_=True,
        type="HAFHead",
        in_channels=600,
        hierarchy=_base_.hierarchy,
        margin=3.0,
        margin_levels=[5, 6, 7, 8, 9, 10, 11],
    )
)
