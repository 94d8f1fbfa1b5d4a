"""Static programs: a graph that the user fills op by op. `oarlock.static` gives it Paddle's shape."""
