"""The planner and the advice both size fleets, and share these parts.

A `design` is a scenario whose cluster and policy matter, and a `demand` is the traffic that it must serve.
`formulas` rates a design in closed form, a `trial` simulates it, `costs` prices it, and `promise` gives the
figures that a user may rely on.
"""
