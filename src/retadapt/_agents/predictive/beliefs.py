"""What a predictive agent can expect of the next task. Its reports give a share to each."""

BELIEFS = ("recent", "history", "trend", "season")
