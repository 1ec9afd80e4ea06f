"""The learner loop, and the schemes by which one learner or several turn losses into new weights."""
