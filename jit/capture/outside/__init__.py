"""The Python state that a function reaches from outside: guards on what it reads, overlays for what it writes."""
