"""What Torpor and its runners talk to: real servers, and mocks of outside hosts."""
