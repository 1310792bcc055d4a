"""This package's route changes a policy: at once, under a guard, or only as a rehearsal.

A rehearsal needs `predictions`, which itself reads `policies`. So this package stands above both.
"""
