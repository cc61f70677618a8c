"""Notifications: one-way messages to the services that the operator has named."""
