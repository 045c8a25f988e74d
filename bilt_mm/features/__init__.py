"""What is done with a backbone's features: finding scenes, and fitting heads in folds. It needs no MMEngine."""
