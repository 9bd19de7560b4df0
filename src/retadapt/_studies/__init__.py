"""From a name or a study file to a stream, a learner and settings."""
