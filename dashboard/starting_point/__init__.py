"""The part of the form that the Advice, What-if and Planner pages share.

It chooses a live cluster, a preset or an earlier result's choice, and has fields for changes to it. An empty
field changes nothing, and shows in grey the value that then holds.
"""
