"""An agent's link to the control plane is the uplink, its spool of samples, and a follower of plans."""
