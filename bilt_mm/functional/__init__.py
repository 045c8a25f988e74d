"""The maths, as functions of tensors. Nothing here imports MMEngine or MMPretrain."""
