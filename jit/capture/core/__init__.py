"""What all of capture rests on: stand-in values, the journal of changes, hints and the graph's builder."""
