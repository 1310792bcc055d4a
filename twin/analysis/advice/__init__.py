"""The advice says what to change in a fleet, so that it serves the same demand within its SLO for less.

`changes` lists what an expert would try, and `adoption` what each takes. `demand_rate` settles the demand,
and `fleet_sizer` finds the fewest nodes that serve it. `advisor` tries the changes, `verdict` says which to
make, and `options` holds the answer.
"""
