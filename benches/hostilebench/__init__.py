"""Sets hostile origins and callers against fetchgate. `benches/hostile` starts it."""
