"""How a tensor comes to point at a new node.

views       what a view remembers of its base, and when it has gone stale
assignment  `t[i] = x` and `t += x`
pending     writes that wait for the next read, so that filling a tensor takes linear time
updates     new values and gradients for leaves, as optimizers give them
borrowing   how a tool swaps the nodes of a user's tensors for a while
"""
