"""Files: stored studies, checkpoints, CSV tables and edge lists."""
