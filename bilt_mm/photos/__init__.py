"""Picture files: finding, decoding and identifying them. Nothing here imports MMEngine or MMPretrain."""
