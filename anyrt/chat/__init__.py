"""The responder: decides when a chat message starts a run, and sees that each run ends."""
