"""Models as files: a capture that stands on its own, and the formats that hold it."""
