# HAFrame. Its own transformation takes the place of the neck, and its authors tune alpha and gamma to each data set.
head = dict(type="HAFrameHead")
