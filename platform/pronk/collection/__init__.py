"""Collection modes: where runners run (`local`, `remote`), and which version each rollout starts from."""
