# HiE with two networks. `bilt-mm compare` trains both; otherwise train the rule's config before testing.
decision_rule = dict(type="HiERule")
