"""The tape and the backward engine."""
