"""Where runners run: in the learner's process, or in processes of their own."""
