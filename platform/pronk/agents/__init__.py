"""From observation to action: what an agent is, the default one, and the forms in which workers run them."""
