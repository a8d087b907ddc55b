"""Graph sources: the duplication-deletion model and recorded networks, with their storage."""
