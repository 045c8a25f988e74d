# Flamingo.
head = dict(type="FlamingoHead")
