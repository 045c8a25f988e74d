"""The user's pictures: finding, decoding and labelling them, and their Manifest. Nothing here imports MMEngine."""
