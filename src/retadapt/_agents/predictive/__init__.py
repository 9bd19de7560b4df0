"""The agent that models how tasks move, and plans for the one it expects."""
