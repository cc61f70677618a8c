"""The typed wire client, the agent space's set-up, and deploy."""
