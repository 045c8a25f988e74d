# HXE. Its weights are not normalised, which under SGD would shrink the learning rate a hundredfold.
head = dict(type="LinearTreeHead", loss=dict(type="HXELoss", alpha=0.1, normalise=False))
