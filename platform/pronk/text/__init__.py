"""Text that pronk prints and stores: tables in each markup, and the hiding of secrets."""
