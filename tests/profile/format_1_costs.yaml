# The keys of the fitted cost model. Users' files look like this, so it must load for ever.
format: 1
name: every-cost-key
cost: {error: 0.1}
