# HAF, with its margin on every coarse level but the kingdoms.
_base_ = "../bilt_r50_inat19.py"

model = dict(
    head=dict(
        _delete_=True,
        type="HAFHead",
        in_channels=600,
        hierarchy=_base_.hierarchy,
        margin=3.0,
        margin_levels=[2, 3, 4, 5, 6],
    )
)
