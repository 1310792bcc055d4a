"""The tick that turns a policy and the latest samples into a plan."""
