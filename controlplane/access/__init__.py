"""Who may do what: users, tokens, login links and the audit log."""
