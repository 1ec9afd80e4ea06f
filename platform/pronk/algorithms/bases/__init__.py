"""The classes that algorithms extend, and the minibatches that they are given."""
