# HiE with one network.
decision_rule = dict(type="HiESelfRule")
