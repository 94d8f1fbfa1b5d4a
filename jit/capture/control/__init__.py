"""Control flow that depends on tensors: tracing each path, and joining the states that the paths leave."""
