# BiLT-Duo's decision: HiE's second network, and then the risk. `bilt-mm compare` trains both networks.
decision_rule = [dict(type="HiERule"), dict(type="CRMRule")]
