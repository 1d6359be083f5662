"""Ways to bound memory: scopes, budgets and deferred release."""
