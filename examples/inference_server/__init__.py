"""An HTTP front end and worker processes that share one copy of a language model."""
