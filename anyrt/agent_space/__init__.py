"""The agent's space and what the host keeps in it: config, secrets and cursors."""
