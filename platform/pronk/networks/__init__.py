"""From observation to action: the networks, and the quicker forms that workers act with."""
