"""Webhooks: verify a delivery and store it. A webhook trigger then takes it as an event."""
