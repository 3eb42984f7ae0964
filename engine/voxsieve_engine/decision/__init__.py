"""From scores to `match`, `possible` or `no_match`. Every feature decides through `policy.DecisionPolicy`."""
