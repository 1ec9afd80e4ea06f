"""Ways of exploring that replace the actions an agent has chosen, such as epsilon-greedy."""
