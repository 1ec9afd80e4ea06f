"""`engine=rllib`: RLlib collects and learns, with pronk's network, metrics and run folder."""
