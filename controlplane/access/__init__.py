"""Roles, users, login links and the audit log."""
