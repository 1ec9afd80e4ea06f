"""Gymnasium and PettingZoo envs, behind one vector interface."""
