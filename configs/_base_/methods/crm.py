# The leaves are ranked by their risk when testing.
decision_rule = dict(type="CRMRule")
