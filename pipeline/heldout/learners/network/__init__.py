"""Batched network training. A network's weights depend bitwise on its fold and seed, never on the rest of its batch."""
