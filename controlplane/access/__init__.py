"""This app holds roles, users, login links and the audit log."""
